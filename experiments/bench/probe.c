/*
 * The benchmarks' program in the guest: `probe MIB` writes to that much RAM, then obeys lines on stdin.
 *
 *   NUMBER     runs `busybox true`, and prints "=" and the number's square
 *   scribble   writes to 256 random pages, and prints "=0"
 *   spin       reads the monitor's port for ever
 */
#include <err.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "port_access.h"

enum { PAGE = 4096, SCRIBBLED_PAGES = 256 };

static volatile char *fill(size_t pages)
{
	char *memory = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	madvise(memory, pages * PAGE, MADV_HUGEPAGE);
	for (size_t page = 0; page < pages; page++)
		memory[page * PAGE] = 1;
	return memory;
}

static void run_job(void)
{
	char *argv[] = { "busybox", "true", NULL };
	pid_t child;
	int status;

	if (posix_spawn(&child, "/bin/busybox", NULL, NULL, argv, environ) || wait(&status) < 0 || status)
		errx(1, "busybox true failed");
}

static void spin(void)
{
	if (ports_open() < 0)
		err(1, "cannot reach the monitor");
	for (;;)
		ports_read_classic();
}

int main(int argc, char **argv)
{
	size_t pages = argc == 2 ? (strtoul(argv[1], NULL, 10) << 20) / PAGE : 0;
	volatile char *memory;
	char line[32];

	if (!pages)
		errx(2, "usage: probe MIB");
	memory = fill(pages);
	puts("=0");
	while (fgets(line, sizeof(line), stdin)) {
		long number = strtol(line, NULL, 10);

		if (!strcmp(line, "spin\n"))
			spin();
		if (strcmp(line, "scribble\n") != 0)
			run_job();
		else
			for (int i = 0; i < SCRIBBLED_PAGES; i++)
				memory[random() % pages * PAGE]++;
		printf("=%ld\n", number * number);
	}
	return 0;
}
