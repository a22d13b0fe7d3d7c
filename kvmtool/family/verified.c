#include "family/verified.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/fd.h"
#include "base/file_time.h"
#include "base/util.h"

#define LIST_NAME "verified"

enum { SLOTS = 4096 };

struct entry {
	off_t at;
	uint64_t stamp;
	int64_t settled; /* the wall time from which any write changes the stamp */
};

static bool describe(int fd, uint64_t header_checksum, struct entry *entry)
{
	struct stat file;

	if (fstat(fd, &file) < 0)
		return false;
	const uint64_t facts[] = {
		file.st_dev,          file.st_ino,         file.st_size,         file.st_mtim.tv_sec,
		file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec, header_checksum,
	};
	entry->at = (off_t)(XXH3_64bits(facts, 2 * sizeof(*facts)) % SLOTS * sizeof(entry->stamp));
	entry->stamp = XXH3_64bits(facts, sizeof(facts));
	entry->settled = file_settled_at(&file);
	return true;
}

static bool is_listed(int home, const struct entry *entry)
{
	int list = openat(home, LIST_NAME, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
	uint64_t stamp;
	bool found = pread(list, &stamp, sizeof(stamp), entry->at) == sizeof(stamp) && stamp == entry->stamp;

	fd_close(&list);
	return found;
}

static void add(int home, const struct entry *entry)
{
	int list = openat(home, LIST_NAME, O_WRONLY | O_CREAT | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC, 0600);

	(void)!pwrite(list, &entry->stamp, sizeof(entry->stamp), entry->at);
	fd_close(&list);
}

/* The stamp is from before the reading, so a file that changes meanwhile will not match it. */
int verified_check(int home, const struct saved_file *file, bool afresh, struct error *error)
{
	int64_t began = clock_ns(CLOCK_REALTIME);
	struct entry entry;
	bool known = describe(file->fd, file->header.checksum, &entry),
	     listed = known && is_listed(home, &entry);

	if (saved_file_verify(file, listed && !afresh ? SECTION_RAM : SECTIONS, error) < 0) {
		if (listed)
			add(home, &(struct entry){ .at = entry.at });
		return -1;
	}
	if (known && !listed && began >= entry.settled)
		add(home, &entry);
	return 0;
}

void verified_add(int home, int fd)
{
	struct entry entry;
	uint64_t checksum;
	int64_t wait_ns;

	if (pread(fd, &checksum, sizeof(checksum), offsetof(struct file_header, checksum)) !=
	            sizeof(checksum) ||
	    !describe(fd, checksum, &entry))
		return;
	wait_ns = MAX(entry.settled - clock_ns(CLOCK_REALTIME), 0);
	if (wait_ns <= FINE_TICK_NS && nanosleep(&(struct timespec){ .tv_nsec = wait_ns }, NULL) == 0)
		add(home, &entry);
}
