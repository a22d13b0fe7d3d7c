/*
 * What a restored VM's devices may have of this host. A saved file is untrusted, so a folder, a tap, a script
 * or a wider network comes from the flags of `restore` alone.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { DISKS_MAX = 8 };

struct specs {
	const char *const *items;
	size_t count;
};

struct grants {
	/* As `run` takes them, each for the next device of its kind. `disks` are for the read-only ones. */
	struct specs disks, shares, networks;
	struct specs mounts; /* in any order */

	/* Writable disk N starts at disk_at[N] in this file, which the disk only reads. It stays the
	 * caller's. */
	int disk_file;
	uint64_t disk_at[DISKS_MAX];
};
