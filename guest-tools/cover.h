/* Files that differ from one run or one clone to the next, whatever the root is and without changing it. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* /dev is the one place that is in RAM and writable in every guest. */
#define RUNTIME_FOLDER "/dev/hyperfork"

static inline int cover_with_copy(const char *path)
{
	char copy_path[64], bytes[4096];
	int original = open(path, O_RDONLY | O_CLOEXEC), copy;
	ssize_t size;

	if (original < 0)
		return -1;
	mkdir(RUNTIME_FOLDER, 0755);
	snprintf(copy_path, sizeof(copy_path), RUNTIME_FOLDER "%s", strrchr(path, '/'));
	copy = open(copy_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	do
		size = read(original, bytes, sizeof(bytes));
	while (size > 0 && write(copy, bytes, size) == size);
	close(original);
	if (copy < 0 || close(copy) < 0 || size != 0)
		return -1;
	return mount(copy_path, path, NULL, MS_BIND, NULL);
}

/*
 * Opens the file at an absolute path to read and write. Unless it is in RAM already, a copy that is gets
 * mounted over it first. A missing file is made, empty, if the root allows. Returns -1 with errno set.
 */
static inline int cover_open(const char *path, int flags)
{
	struct statfs place;

	if (statfs(path, &place) < 0 && (mknod(path, S_IFREG | 0644, 0) < 0 || statfs(path, &place) < 0))
		return -1;
	if (((place.f_type != TMPFS_MAGIC && place.f_type != RAMFS_MAGIC) || place.f_flags & ST_RDONLY) &&
	    cover_with_copy(path) < 0)
		return -1;
	return open(path, O_RDWR | O_CLOEXEC | flags);
}
