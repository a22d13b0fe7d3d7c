#include "storage/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"

int scratch_find(char **path, struct error *error)
{
	const char *folder = getenv("TMPDIR");

	if (!folder || !*folder)
		folder = "/var/tmp";
	*path = realpath(folder, NULL);
	if (*path && access(*path, W_OK | X_OK) == 0)
		return 0;
	return fail(error, "cannot keep disk layers in %s: %s; set TMPDIR to a folder that you can write to",
	            folder, strerror(errno));
}

/*
 * Anyone can make a folder of this name first. The lock keeps systemd-tmpfiles from clearing it away, and the
 * file keeps other cleaners from taking it for empty.
 */
static int open_private(const char *path, uid_t user, struct error *error)
{
	struct stat folder;
	int fd;

	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return fail_errno(error, "cannot make %s for disk layers", path);
	fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 && errno != EACCES && errno != ENOTDIR && errno != ELOOP)
		return fail_errno(error, "cannot open %s for disk layers", path);
	if (fd < 0 || fstat(fd, &folder) < 0 || (folder.st_uid != user && folder.st_uid != geteuid()) ||
	    (folder.st_uid != user && fchown(fd, user, -1) < 0)) {
		fd_close(&fd);
		return fail(
			error,
			"%s is for disk layers, but is not this user's folder; remove it, or set TMPDIR to a file system that keeps owners",
			path);
	}
	fchmod(fd, 0700);
	flock(fd, LOCK_SH | LOCK_NB);
	mknodat(fd, "in-use", S_IFREG | 0600, 0);
	utimensat(fd, "in-use", NULL, AT_SYMLINK_NOFOLLOW);
	return fd;
}

int scratch_narrow(char **path, uid_t user, struct error *error)
{
	char *inner;

	if (asprintf(&inner, "%s/lkvm-%u", *path, user) < 0)
		return fail_errno(error, "cannot name the folder for disk layers");
	free(*path);
	*path = inner;
	return open_private(inner, user, error);
}
