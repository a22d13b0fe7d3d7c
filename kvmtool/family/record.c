#include "family/record.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"

#define MAGIC "lkvmrec1"
#define DRAFT ".draft"

/* Readers stay this far clear of the writer, which moves log_end only after it has written. */
enum { LOG_MARGIN = 4096 };

/* The count of lost bytes lies apart, since a record of an earlier release may end before it. */
enum { LOST_OFFSET = LOG_OFFSET - sizeof(uint64_t) };

/* Earlier releases read the header with its padding, so that much is written. */
enum {
	HEADER_SIZE = offsetof(struct record, is_ending),
	WRITTEN_SIZE = roundup(HEADER_SIZE, sizeof(uint64_t))
};

static_assert((int)WRITTEN_SIZE <= (int)LOST_OFFSET, "the header runs into the log");

static int set_lock(int fd, int command, short type)
{
	struct flock lock = { .l_type = type };

	return (int)TEMP_FAILURE_RETRY(fcntl(fd, command, &lock));
}

static bool is_locked(int fd)
{
	struct flock lock = { .l_type = F_RDLCK };

	return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* The header's block exists from the start, so this cannot run out of space; nor has a caller a remedy. */
static void set_field(int fd, size_t offset, const void *value, size_t size)
{
	PERSIST(pwrite(fd, value, size, (off_t)offset));
}

int record_create(int home, struct record *record, struct error *error)
{
	int fd = openat(home, DRAFT, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

	memcpy(record->magic, MAGIC, sizeof(record->magic));
	errno = fd < 0 ? errno : ENOSPC;
	if (fd >= 0 && set_lock(fd, F_OFD_SETLK, F_WRLCK) == 0 &&
	    write(fd, record, WRITTEN_SIZE) == WRITTEN_SIZE &&
	    renameat(home, DRAFT, home, home_file(record->name, RECORD_SUFFIX).text) == 0)
		return fd;
	error_set_errno(error, "cannot write $HOME/.lkvm/%s" RECORD_SUFFIX, record->name);
	unlinkat(home, DRAFT, 0);
	if (fd >= 0)
		close(fd);
	return -1;
}

void record_unlock(int fd)
{
	set_lock(fd, F_OFD_SETLK, F_UNLCK);
}

void record_set_timing(int fd, const struct timing *timing)
{
	set_field(fd, offsetof(struct record, timing), timing, sizeof(*timing));
}

void record_set_template(int fd, const struct template_status *status)
{
	set_field(fd, offsetof(struct record, template), status, sizeof(*status));
}

void record_set_network(int fd, const struct network_status *status)
{
	set_field(fd, offsetof(struct record, network), status, sizeof(*status));
}

void record_set_ending(int fd, const struct ending *ending)
{
	set_field(fd, offsetof(struct record, ending), ending, sizeof(*ending));
}

bool record_has_ending(int fd)
{
	int64_t at;

	return pread(fd, &at, sizeof(at), offsetof(struct record, ending.at)) == sizeof(at) && at;
}

int record_read(int fd, struct record *record, struct error *error)
{
	bool live = is_locked(fd);
	struct stat file;
	ssize_t size;

	if (fstat(fd, &file) < 0 || (size = pread(fd, record, HEADER_SIZE, 0)) < 0)
		return fail_errno(error, "cannot read the VM's record in $HOME/.lkvm");
	if (size != HEADER_SIZE || memcmp(record->magic, MAGIC, sizeof(record->magic)) != 0)
		return fail(error, "the VM's record in $HOME/.lkvm is damaged; delete it");
	terminate_text(record->name);
	terminate_text(record->source);
	terminate_text(record->ending.reason);
	text_make_printable(record->source);
	text_make_printable(record->ending.reason);
	record->is_ending = live && record->ending.at;
	if (live)
		record->ending = (struct ending){ 0 };
	else if (!record->ending.at)
		record->ending = (struct ending){
			.at = file.st_mtime * NS_PER_SECOND + 1,
			.status = EXIT_SIGNAL_BASE + SIGKILL,
			.reason = "killed along with its keeper",
		};
	return 0;
}

int record_open(int home, const char *name, struct record *record, struct error *error)
{
	int fd;

	if (name_check(name, error) < 0)
		return -1;
	fd = openat(home, home_file(name, RECORD_SUFFIX).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 && errno == ENOENT) {
		error_set(error, "no VM is or was named '%s'; see lkvm list and lkvm list --ended", name);
		error->code = ENOENT;
		return -1;
	}
	if (fd < 0)
		return fail_errno(error, "cannot open $HOME/.lkvm/%s" RECORD_SUFFIX, name);
	if (record_read(fd, record, error) < 0) {
		close(fd);
		return -1;
	}
	copy_text(record->name, name);
	return fd;
}

int record_wait(int fd, struct record *record, struct error *error)
{
	if (set_lock(fd, F_OFD_SETLKW, F_RDLCK) < 0)
		return fail_errno(error, "cannot wait on the VM's record");
	return record_read(fd, record, error);
}

struct listing {
	int home;
	struct record_list *list;
};

static void add_to_listing(const char *name, void *context)
{
	struct listing *listing = context;
	struct record_list *list = listing->list;
	struct error ignored;
	int fd;

	list->items = reallocarray(list->items, list->count + 1, sizeof(*list->items));
	if (!list->items)
		die(EXIT_FATAL, "out of memory while reading $HOME/.lkvm; free some");
	fd = record_open(listing->home, name, &list->items[list->count], &ignored);
	if (fd < 0)
		return;
	list->count++;
	close(fd);
}

int record_list_all(int home, struct record_list *list, struct error *error)
{
	struct listing listing = { home, list };

	*list = (struct record_list){ 0 };
	return home_scan(home, RECORD_SUFFIX, add_to_listing, &listing, error);
}

/* Returns how many bytes it could not write. */
static size_t append(int fd, uint64_t *end, const void *bytes, size_t size)
{
	size_t done = 0;

	while (done < size) {
		size_t at = *end % LOG_CAPACITY;
		ssize_t written = pwrite(fd, (const char *)bytes + done, MIN(size - done, LOG_CAPACITY - at),
		                         (off_t)(LOG_OFFSET + at));

		if (written <= 0)
			break;
		done += written;
		*end += written;
	}
	if (*end > LOG_CAPACITY)
		set_field(fd, offsetof(struct record, log_end), end, sizeof(*end));
	return size - done;
}

/* The room for the mark is taken first, so that it is written whole or not at all. */
static bool mark_gap(int fd, struct log_writer *writer)
{
	char mark[96];
	const int size =
		snprintf(mark, sizeof(mark),
	                 "\r\n[lkvm: %" PRIu64 " bytes were lost: no room for the log]\r\n", writer->lost);

	if (fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)(LOG_OFFSET + writer->end % LOG_CAPACITY), size) < 0 &&
	    errno != EOPNOTSUPP)
		return false;
	return append(fd, &writer->end, mark, size) == 0;
}

void log_append(int fd, struct log_writer *writer, const void *bytes, size_t size)
{
	const uint64_t before = writer->lost;

	if (before && !mark_gap(fd, writer))
		writer->lost += size;
	else
		writer->lost = append(fd, &writer->end, bytes, size);
	if (writer->lost != before)
		set_field(fd, LOST_OFFSET, &writer->lost, sizeof(writer->lost));
}

uint64_t log_lost(int fd)
{
	uint64_t lost;

	return pread(fd, &lost, sizeof(lost), LOST_OFFSET) == sizeof(lost) ? lost : 0;
}

uint64_t log_end(int fd)
{
	uint64_t end = 0, again;
	off_t size = lseek(fd, 0, SEEK_END);

	if (size < LOG_OFFSET + LOG_CAPACITY)
		return MAX(size - LOG_OFFSET, 0);
	/* A read may overlap the writer's update, so take a value only when it comes twice. */
	do {
		again = end;
		if (pread(fd, &end, sizeof(end), offsetof(struct record, log_end)) != sizeof(end))
			return 0;
	} while (end != again);
	return MAX(end, LOG_CAPACITY);
}

static uint64_t oldest_kept(uint64_t end)
{
	return end > LOG_CAPACITY - LOG_MARGIN ? end - (LOG_CAPACITY - LOG_MARGIN) : 0;
}

size_t log_read(int fd, uint64_t *cursor, void *bytes, size_t size)
{
	for (uint64_t end = log_end(fd); *cursor < end;) {
		size_t at;
		ssize_t count;

		*cursor = MAX(*cursor, oldest_kept(end));
		at = *cursor % LOG_CAPACITY;
		count = pread(fd, bytes, MIN(MIN(size, end - *cursor), LOG_CAPACITY - at),
		              (off_t)(LOG_OFFSET + at));
		if (count <= 0)
			break;
		end = log_end(fd);
		if (end - *cursor <= LOG_CAPACITY - LOG_MARGIN / 2) {
			*cursor += count;
			return count;
		}
	}
	return 0;
}
