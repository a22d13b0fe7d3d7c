/*
 * The benchmarks' program in the guest.
 *
 *   probe fill MIB       write to that much RAM, and keep it in a background process
 *   probe serve          for each number on stdin, run `busybox true` and print "=" and the number's square
 *   probe spin           read the monitor's port for ever
 */
#include <err.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../kvmtool/devices/fork_port_abi.h"

enum { PAGE = 4096 };

static void fill(size_t mebibytes)
{
	size_t size = mebibytes << 20;
	int filled[2];
	char *memory, byte;

	if (pipe(filled) < 0)
		err(1, "pipe");
	if (fork() != 0) {
		close(filled[1]);
		exit(read(filled[0], &byte, 1) == 1 ? 0 : 1);
	}
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		err(1, "mmap");
	madvise(memory, size, MADV_HUGEPAGE);
	for (size_t at = 0; at < size; at += PAGE)
		memory[at] = 1;
	if (write(filled[1], "", 1) != 1)
		err(1, "write");
	for (;;)
		pause();
}

static void serve(void)
{
	char *argv[] = { "busybox", "true", NULL }, line[32];
	pid_t child;
	int status;

	while (fgets(line, sizeof(line), stdin) && *line != '\n') {
		long number = strtol(line, NULL, 10);

		if (posix_spawn(&child, "/bin/busybox", NULL, NULL, argv, environ) || wait(&status) < 0 || status)
			errx(1, "busybox true failed");
		printf("=%ld\n", number * number);
	}
}

static void spin(void)
{
	if (ioperm(CLASSIC_PORT, 1, 1) < 0)
		err(1, "ioperm");
	for (;;)
		inb(CLASSIC_PORT);
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "fill"))
		fill(strtoul(argv[2], NULL, 10));
	else if (argc == 2 && !strcmp(argv[1], "serve"))
		serve();
	else if (argc == 2 && !strcmp(argv[1], "spin"))
		spin();
	else
		errx(2, "usage: probe fill MIB | serve | spin");
	return 0;
}
