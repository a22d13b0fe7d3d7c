/*
 * The init of every guest in the experiments. It serves one request a line from the console, and answers on
 * lines that start with '@'. It needs nothing of the image but the programs that it is asked to run.
 */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "../../guest-tools/port.h"
#include "../../kvmtool/protocol/fork_port_abi.h"

enum { PAGE = 4096, MAX_WORDS = 16, FILL_RESERVE = 4 << 20 };

/* The pages of the copy-on-write experiment. */
struct pages {
	uint8_t *start;
	size_t count, bytes;
};

static void complain(const char *action, const char *object, const char *cause)
{
	printf("@error cannot %s %s: %s\n", action, object, cause);
}

static long long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static size_t free_memory(void)
{
	struct sysinfo info;

	return sysinfo(&info) == 0 ? info.freeram * info.mem_unit : 0;
}

static uint8_t *allocate(size_t size, int advice)
{
	uint8_t *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (start == MAP_FAILED) {
		complain("allocate", "memory", strerror(errno));
		return NULL;
	}
	/* A kernel without transparent huge pages refuses this, and loses only speed. */
	madvise(start, size, advice);
	return start;
}

/* Leaves enough for the kernel's reserves, for page tables and for a job. */
static void fill(void)
{
	size_t room = free_memory(), size = room - MIN(room, MAX(FILL_RESERVE, room / 14));
	uint8_t *start = allocate(size, MADV_HUGEPAGE);

	if (!start)
		return;
	for (size_t offset = 0; offset < size; offset += PAGE)
		start[offset] = 1;
	printf("@filled\n");
}

static uint64_t xorshift(uint64_t *state)
{
	*state ^= *state << 13;
	*state ^= *state >> 7;
	*state ^= *state << 17;
	return *state;
}

/* Folds the written bytes, so that the host can tell whose they are. */
static uint64_t digest(const struct pages *pages)
{
	uint64_t sum = 0;

	for (size_t page = 0; page < pages->count; page++)
		sum = sum * 31 + pages->start[page * PAGE + pages->bytes - 1];
	return sum;
}

static void write_pages(const struct pages *pages, uint64_t seed)
{
	uint64_t state = seed * 2 + 1;
	long long start = microseconds(), elapsed;

	for (size_t page = 0; page < pages->count; page++)
		for (size_t byte = 0; byte < pages->bytes; byte++)
			pages->start[page * PAGE + byte] = xorshift(&state) >> 56;
	elapsed = microseconds() - start;
	printf("@wrote %lld\n", elapsed);
}

static void make_pages(struct pages *pages, size_t count, size_t bytes)
{
	if (count * PAGE + FILL_RESERVE > free_memory()) {
		complain("allocate", "the pages", "the guest has too little memory");
		return;
	}
	*pages = (struct pages){ allocate(count * PAGE, MADV_NOHUGEPAGE), count, bytes };
	if (pages->start)
		write_pages(pages, 0);
}

static void run(char **argv)
{
	pid_t child;
	int status, error = posix_spawnp(&child, argv[0], NULL, NULL, argv, environ);

	if (error)
		complain("run", argv[0], strerror(error));
	else if (waitpid(child, &status, 0) < 0 || status != 0)
		complain("finish", argv[0], "it failed or was killed");
}

/* Reading the port marks a clone's first exit. The image's own shell works out the answer. */
static void job(size_t number)
{
	char script[96];

	if (ioperm(CLASSIC_PORT, 1, 1) == 0)
		inb(CLASSIC_PORT);
	snprintf(script, sizeof(script), "echo @answer $((%zu * %zu))", number, number);
	run((char *[]){ "/bin/sh", "-c", script, NULL });
}

static void fork_guest(unsigned int count)
{
	int index = hyperfork_fork(count);

	if (index < 0)
		complain("fork", "the guest", hyperfork_strerror(errno));
	else if (index == 0)
		printf("@forked\n");
}

static bool is(char **words, size_t count, const char *verb, size_t arguments)
{
	return count == arguments + 1 && strcmp(words[0], verb) == 0;
}

static size_t number(const char *word)
{
	return strtoull(word, NULL, 10);
}

static void serve(char *line, struct pages *pages)
{
	char *words[MAX_WORDS + 1] = { 0 }, *rest;
	size_t count = 0;

	while (count < MAX_WORDS && (words[count] = strtok_r(count ? NULL : line, " \n", &rest)))
		count++;
	if (is(words, count, "fill", 0))
		fill();
	else if (is(words, count, "job", 1))
		job(number(words[1]));
	else if (is(words, count, "pages", 2))
		make_pages(pages, number(words[1]), number(words[2]));
	else if (is(words, count, "write", 1) && pages->start)
		write_pages(pages, number(words[1]));
	else if (is(words, count, "digest", 0) && pages->start)
		printf("@digest %llx\n", (unsigned long long)digest(pages));
	else if (is(words, count, "fork", 1))
		fork_guest(number(words[1]));
	else if (count > 1 && strcmp(words[0], "run") == 0)
		run(words + 1);
	else if (count)
		complain("serve", words[0], "no such request");
}

static void mount_at(const char *path, const char *type)
{
	mkdir(path, 0755);
	if (mount(type, path, type, 0, NULL) < 0)
		complain("mount", type, strerror(errno));
}

/* Each byte on the UART is an exit, so nothing is echoed or added. */
static void quieten_console(void)
{
	struct termios settings;

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (tcgetattr(STDIN_FILENO, &settings) < 0)
		return;
	settings.c_lflag &= ~ECHO;
	settings.c_oflag &= ~OPOST;
	tcsetattr(STDIN_FILENO, TCSANOW, &settings);
}

int main(void)
{
	long long reached = microseconds();
	struct pages pages = { 0 };
	char line[512];

	if (getpid() != 1) {
		fprintf(stderr, "probe: only a guest's kernel starts this program\n");
		return 1;
	}
	quieten_console();
	mount_at("/dev", "devtmpfs");
	mount_at("/proc", "proc");
	setenv("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", 1);
	setenv("PYTHONPATH", "/hyperfork", 1);
	printf("@ready %lld\n", reached);
	while (fgets(line, sizeof(line), stdin))
		serve(line, &pages);
	return 1;
}
