/*
 * disk-stream FIRST COUNT TAG
 *
 * Writes COUNT MiB of /dev/vda from MiB FIRST on, past the guest's cache, then reads them back and checks
 * the tag in each. Prints the microseconds that each pass took.
 */
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20, LAST = MIB / sizeof(long) - 1 };

static _Alignas(4096) long buffer[LAST + 1];

static long now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static long pass(int disk, long first, long count, long tag, bool writing)
{
	long start = now_us();

	for (long mib = first; mib < first + count; mib++) {
		buffer[0] = buffer[LAST] = writing ? tag + mib : 0;
		if ((writing ? pwrite(disk, buffer, MIB, mib * MIB) : pread(disk, buffer, MIB, mib * MIB)) !=
		    MIB)
			err(1, "MiB %ld", mib);
		if (buffer[0] != tag + mib || buffer[LAST] != tag + mib)
			errx(1, "MiB %ld is wrong", mib);
	}
	return now_us() - start;
}

int main(int argc, char **argv)
{
	int disk = open("/dev/vda", O_RDWR | O_DIRECT);
	long first, count, tag, write_us;

	if (argc != 4 || disk < 0)
		errx(1, "needs FIRST COUNT TAG, and /dev/vda");
	first = strtol(argv[1], NULL, 10);
	count = strtol(argv[2], NULL, 10);
	tag = strtol(argv[3], NULL, 10);
	memset(buffer, 0xa5, sizeof(buffer));
	write_us = pass(disk, first, count, tag, true);
	printf("%ld %ld\n", write_us, pass(disk, first, count, tag, false));
	return 0;
}
