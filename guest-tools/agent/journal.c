#include "journal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* The file holds the head, the command's words, and the two rings. Only what is written takes memory. */
enum { WORDS_AT = sizeof(struct journal_head), RINGS_AT = 2 * AGENT_MAX_FRAME };
enum { MAX_WORDS_SIZE = AGENT_MAX_FRAME - sizeof(struct agent_process) };

/* Of ended processes. */
enum { MAX_KEPT = 1000, MAX_KEPT_SIZE = 32 << 20 };

enum { ID_DIGITS = 16 };

struct name {
	char text[ID_DIGITS + 1];
};

static struct name name_of(uint64_t id)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%0*" PRIx64, ID_DIGITS, id);
	return name;
}

int journal_folder(int client, const char *path)
{
	int folder;

	mkdir(path, S_IRWXU);
	folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder < 0)
		worker_fail(client, errno, "cannot keep processes in %s", path);
	return folder;
}

struct sockaddr_un journal_socket(int folder, uint64_t id)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s.socket", folder,
	         name_of(id).text);
	return address;
}

static int map_head(struct journal *journal)
{
	journal->head = mmap(NULL, WORDS_AT, PROT_READ | PROT_WRITE, MAP_SHARED, journal->fd, 0);
	return journal->head == MAP_FAILED ? -1 : 0;
}

int journal_create(struct journal *journal, int folder, uint64_t id, char *const argv[])
{
	const struct journal_head head = { .process = { .id = id, .status = AGENT_RUNNING } };

	journal->folder = folder;
	journal->fd = openat(folder, name_of(id).text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (journal->fd < 0 || flock(journal->fd, LOCK_EX) < 0 ||
	    !write_all(journal->fd, &head, sizeof(head)) || map_head(journal) < 0)
		return -1;
	for (; *argv; argv++) {
		if (!write_all(journal->fd, *argv, strlen(*argv) + 1))
			return -1;
		journal->head->words_size += strlen(*argv) + 1;
	}
	return 0;
}

/* A supervisor that was killed has left a journal that will never tell the process's end. */
int journal_open(struct journal *journal, int folder, uint64_t id)
{
	struct journal_head head;
	bool is_whole, is_held;

	journal->folder = folder;
	journal->fd = openat(folder, name_of(id).text, O_RDWR | O_CLOEXEC);
	if (journal->fd < 0)
		return -1;
	is_held = flock(journal->fd, LOCK_SH | LOCK_NB) < 0;
	is_whole = pread(journal->fd, &head, sizeof(head), 0) == sizeof(head) && head.process.pid;
	errno = ENOENT;
	if (is_whole && !is_held && head.process.status == AGENT_RUNNING)
		journal_remove(folder, id);
	else if (is_whole && map_head(journal) == 0)
		return 0;
	close(journal->fd);
	return -1;
}

void journal_remove(int folder, uint64_t id)
{
	const int code = errno;

	unlinkat(folder, name_of(id).text, 0);
	unlink(journal_socket(folder, id).sun_path);
	errno = code;
}

static off_t place_of(int stream, uint64_t offset)
{
	return RINGS_AT + (off_t)stream * JOURNAL_RING_SIZE + (off_t)(offset % JOURNAL_RING_SIZE);
}

static size_t before_wrap(uint64_t offset, size_t size)
{
	return MIN(size, JOURNAL_RING_SIZE - offset % JOURNAL_RING_SIZE);
}

void journal_append(const struct journal *journal, int stream, const char *bytes, size_t size)
{
	struct journal_stream *ring = &journal->head->streams[stream];

	for (size_t part; size; bytes += part, size -= part) {
		part = before_wrap(ring->end, size);
		if (pwrite(journal->fd, bytes, part, place_of(stream, ring->end)) != (ssize_t)part)
			ring->start = ring->end + part;
		ring->end += part;
		if (ring->end - ring->start > JOURNAL_RING_SIZE)
			ring->start = ring->end - JOURNAL_RING_SIZE;
	}
}

size_t journal_read(const struct journal *journal, int stream, uint64_t offset, char *bytes, size_t room)
{
	const size_t size = before_wrap(offset, MIN(room, journal->head->streams[stream].end - offset));
	const ssize_t count = pread(journal->fd, bytes, size, place_of(stream, offset));

	return MAX(count, 0);
}

void journal_describe(const struct journal *journal, int client)
{
	static struct {
		struct agent_process process;
		char words[MAX_WORDS_SIZE];
	} description;
	const ssize_t size = pread(journal->fd, description.words,
	                           MIN(journal->head->words_size, MAX_WORDS_SIZE), WORDS_AT);

	description.process = journal->head->process;
	frame_send(client, AGENT_DESCRIPTION, &description, sizeof(description.process) + MAX(size, 0));
}

static DIR *open_listing(int folder)
{
	const int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? NULL : fdopendir(fd);
}

static bool next_id(DIR *listing, uint64_t *id)
{
	for (const struct dirent *entry; (entry = readdir(listing));) {
		*id = strtoull(entry->d_name, NULL, 16);
		if (strlen(entry->d_name) == ID_DIGITS)
			return true;
	}
	return false;
}

void journal_describe_all(int folder, int client)
{
	DIR *listing = open_listing(folder);
	struct journal journal;

	if (!listing)
		worker_fail(client, errno, "cannot list the processes");
	for (uint64_t id; next_id(listing, &id);) {
		if (journal_open(&journal, folder, id) < 0)
			continue;
		journal_describe(&journal, client);
		munmap(journal.head, WORDS_AT);
		close(journal.fd);
	}
	closedir(listing);
}

/* Returns whether the journals of ended processes were past a limit, and so the oldest was removed. */
static bool remove_oldest(int folder, DIR *listing)
{
	uint64_t id, oldest = 0, count = 0, size = 0;
	int64_t oldest_ns = INT64_MAX, ended_ns;
	struct stat file;

	rewinddir(listing);
	while (next_id(listing, &id)) {
		if (access(journal_socket(folder, id).sun_path, F_OK) == 0 ||
		    fstatat(folder, name_of(id).text, &file, 0) < 0)
			continue;
		count++;
		size += file.st_blocks * S_BLKSIZE;
		ended_ns = file.st_mtim.tv_sec * INT64_C(1000000000) + file.st_mtim.tv_nsec;
		if (ended_ns < oldest_ns) {
			oldest_ns = ended_ns;
			oldest = id;
		}
	}
	return (count > MAX_KEPT || size > MAX_KEPT_SIZE) && unlinkat(folder, name_of(oldest).text, 0) == 0;
}

void journal_finish(const struct journal *journal)
{
	DIR *listing = open_listing(journal->folder);

	futimens(journal->fd, NULL);
	unlink(journal_socket(journal->folder, journal->head->process.id).sun_path);
	if (!listing)
		return;
	while (remove_oldest(journal->folder, listing))
		continue;
	closedir(listing);
}
