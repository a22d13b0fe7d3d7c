/* share-workload KIND FOLDER: uses a shared folder while the tests fork the guest. Any mistake is status 1.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cycles.h"

#define CHECK(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

enum { BLOCK_WORDS = 32 << 10, BLOCKS = 8 };

static volatile sig_atomic_t stopping;

static void stop(int signal)
{
	stopping = signal;
}

static int open_unlinked(void)
{
	char name[] = "scratch-XXXXXX";
	int fd = mkstemp(name);

	CHECK(fd >= 0 && unlink(name) == 0);
	return fd;
}

static void check_size(int fd, off_t size)
{
	struct stat file;

	CHECK(ftruncate(fd, size) == 0);
	CHECK(fstat(fd, &file) == 0 && file.st_size == size && file.st_nlink == 0);
}

/* Stops halfway through a file, a listing and a scratch file. Each word of input then moves it on. */
static void stop_halfway(void)
{
	int file = open("text", O_RDONLY), scratch = open_unlinked(), entries = 0;
	char word[64], bytes[64] = "";
	DIR *folder = opendir("many");
	long sum = 0;

	CHECK(file >= 0 && folder && read(file, bytes, 6) == 6 && write(scratch, "before-", 7) == 7);
	check_size(scratch, 7);
	for (struct dirent *entry; entries < 500 && (entry = readdir(folder)); entries++)
		sum += strtol(entry->d_name, NULL, 10);
	puts("halfway");
	CHECK(scanf("%50s", word) == 1 && dprintf(scratch, "%s", word) > 0);
	check_size(scratch, 7 + (off_t)strlen(word));
	puts("written");
	CHECK(scanf("%50s", word) == 1);
	for (struct dirent *entry; (entry = readdir(folder)); entries++)
		sum += strtol(entry->d_name, NULL, 10);
	CHECK(read(file, bytes, 6) == 6);
	printf("result %s %d %ld", bytes, entries, sum);
	memset(bytes, 0, sizeof(bytes));
	CHECK(pread(scratch, bytes, sizeof(bytes) - 1, 0) > 0);
	printf(" %s\n", bytes);
}

/* Reads "words", where each holds its own index, and keeps rewriting a scratch file with what only it knows.
 */
static void churn(void)
{
	static uint32_t block[BLOCK_WORDS];
	int words = open("words", O_RDONLY), scratch = open_unlinked();
	uint32_t marks[BLOCKS] = { 0 };

	CHECK(words >= 0);
	check_size(scratch, BLOCKS * sizeof(block));
	signal(SIGTERM, stop);
	for (uint32_t turn = 0, left = 2 * BLOCKS; left; turn++, left -= stopping != 0) {
		uint32_t index = turn % BLOCKS;
		off_t offset = index * (off_t)sizeof(block);

		CHECK(pread(words, block, sizeof(block), offset) == sizeof(block));
		for (uint32_t i = 0; i < BLOCK_WORDS; i += 61)
			CHECK(block[i] == index * BLOCK_WORDS + i);
		CHECK(pread(scratch, block, sizeof(block), offset) == sizeof(block));
		CHECK(block[0] == marks[index] && block[BLOCK_WORDS - 1] == marks[index]);
		block[0] = block[BLOCK_WORDS - 1] = marks[index] = (uint32_t)cycles();
		CHECK(pwrite(scratch, block, sizeof(block), offset) == sizeof(block));
		if (turn == 0)
			puts("working");
	}
}

static void open_many(void)
{
	DIR *folder = opendir("many");
	int count = 0;

	CHECK(folder);
	for (struct dirent *entry; (entry = readdir(folder)); count++)
		CHECK(close(openat(dirfd(folder), entry->d_name, O_RDONLY)) == 0);
	printf("opened %d\n", count);
}

int main(int argc, char **argv)
{
	CHECK(argc == 3 && chdir(argv[2]) == 0);
	setlinebuf(stdout);
	if (!strcmp(argv[1], "halfway"))
		stop_halfway();
	else if (!strcmp(argv[1], "churn"))
		churn();
	else
		open_many();
	return 0;
}
