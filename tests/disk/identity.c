/*
 * Prints the identity of the block device 8:MINOR, with the current folder in the place of /sys/dev/block.
 *
 *   identity MINOR
 */
#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "storage/fingerprint.h"

#define DEVICES "/sys/dev/block/"

int __wrap_open(const char *path, int flags, ...)
{
	assert(!strncmp(path, DEVICES, strlen(DEVICES)));
	return openat(AT_FDCWD, path + strlen(DEVICES), flags, 0);
}

int main(int argc, char **argv)
{
	struct image image = { .status.st_mode = S_IFBLK };

	assert(argc == 2);
	image.status.st_rdev = makedev(8, strtoul(argv[1], NULL, 10));
	printf("%" PRIx64 "\n", fingerprint_identity(&image));
	return 0;
}
