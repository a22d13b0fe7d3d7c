#include "canary.h"

#include <fcntl.h>
#include <unistd.h>

#include "fuzz.h"

#define SECRET "secret"

void canary_plant(struct canary *canary, const char *path)
{
	const struct timespec long_ago[2] = { 0 };
	int file;

	mkdir(path, 0755);
	canary->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	file = openat(canary->fd, SECRET, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	require(write(file, SECRET, sizeof(SECRET)) > 0 && futimens(file, long_ago) == 0 &&
	        futimens(canary->fd, long_ago) == 0);
	require(fstat(file, &canary->file) == 0 && fstat(canary->fd, &canary->folder) == 0);
	close(file);
}

static bool is_unchanged(int folder, const char *name, const struct stat *old)
{
	struct stat now;

	return fstatat(folder, name, &now, AT_SYMLINK_NOFOLLOW) == 0 && now.st_ino == old->st_ino &&
	       now.st_mode == old->st_mode && now.st_nlink == old->st_nlink && now.st_uid == old->st_uid &&
	       now.st_gid == old->st_gid && now.st_size == old->st_size && now.st_mtime == old->st_mtime;
}

bool canary_is_intact(const struct canary *canary)
{
	return is_unchanged(canary->fd, ".", &canary->folder) &&
	       is_unchanged(canary->fd, SECRET, &canary->file);
}

bool canary_was_read(const struct canary *canary)
{
	struct stat now;

	return fstatat(canary->fd, SECRET, &now, 0) == 0 && now.st_atime != canary->file.st_atime;
}
