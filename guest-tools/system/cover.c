#include "cover.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

static int cover_with_copy(const char *path)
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

int cover_open(const char *path, int flags)
{
	struct statfs place;

	if (statfs(path, &place) < 0 && (mknod(path, S_IFREG | 0644, 0) < 0 || statfs(path, &place) < 0))
		return -1;
	if (((place.f_type != TMPFS_MAGIC && place.f_type != RAMFS_MAGIC) || place.f_flags & ST_RDONLY) &&
	    cover_with_copy(path) < 0)
		return -1;
	return open(path, O_RDWR | O_CLOEXEC | flags);
}
