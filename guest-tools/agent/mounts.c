#include "mounts.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "../system/account.h"
#include "../system/cover.h"
#include "../system/parameters.h"
#include "frame.h"

#define DONE_MARK RUNTIME_FOLDER "/mounted"

struct folder {
	const char *tag, *mode;
	char *path;
	uid_t owner;
};

static void decode(char *path)
{
	for (const char *from = path; (*path = *from); path++, from++) {
		if (*from != '%' || !isxdigit((unsigned char)from[1]) || !isxdigit((unsigned char)from[2]))
			continue;
		*path = (char)strtol((char[]){ from[1], from[2], '\0' }, NULL, 16);
		from += 2;
	}
}

static int make_folders(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
	return mkdir(path, 0755) < 0 && errno != EEXIST ? -1 : 0;
}

static int mount_share(const struct folder *folder, const char *path, unsigned long flags, const char *cache)
{
	char options[128];

	snprintf(options, sizeof(options),
	         "trans=virtio,version=9p2000.L,msize=512000,cache=%s,aname=owner-%u", cache, folder->owner);
	return mount(folder->tag, path, "9p", flags | MS_NODEV | MS_NOSUID, options);
}

/* Nobody is meant to change what is under an overlay, so the guest may keep all that it reads of that. */
static int mount_overlay(const struct folder *folder)
{
	char top[PATH_MAX];
	struct stat lower;

	snprintf(top, sizeof(top), SCRATCH_FOLDER "/%s", folder->tag);
	mkdir(SCRATCH_FOLDER, 0700);
	if (mkdir(top, 0700) < 0 || chdir(top) < 0 || mkdir("lower", 0700) < 0 || mkdir("upper", 0700) < 0 ||
	    mkdir("work", 0700) < 0 || mount_share(folder, "lower", MS_RDONLY, "loose") < 0)
		return -1;
	/* The top folder shows the attributes of the upper one. */
	if (stat("lower", &lower) < 0 || chown("upper", lower.st_uid, lower.st_gid) < 0 ||
	    chmod("upper", lower.st_mode) < 0)
		return -1;
	return mount(folder->tag, folder->path, "overlay", MS_NODEV,
	             "lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=on");
}

/* With no cache a file cannot be mapped shared, as SQLite's WAL index is. This one still asks for names. */
static int mount_folder(const struct folder *folder)
{
	if (make_folders(folder->path) < 0) {
		complain("cannot make the folder %s for --mount", folder->path);
		return -1;
	}
	if ((strcmp(folder->mode, "overlay") == 0
	             ? mount_overlay(folder)
	             : mount_share(folder, folder->path, strcmp(folder->mode, "rw") ? MS_RDONLY : 0,
	                           "mmap")) == 0)
		return 0;
	complain(errno == ENODEV ? "cannot mount %s, which needs 9p and overlayfs in the kernel"
	                         : "cannot mount %s",
	         folder->path);
	return -1;
}

static int mount_all(const struct words *parameters, const char *user)
{
	struct account account = { 0 };
	int count = 0;

	if (user && account_find(&account, user))
		account.user = 0;
	free(account.groups);
	for (size_t i = 0; i < parameters->count; i++) {
		char *rest = after_prefix(parameters->list[i], MOUNT_PARAMETER);
		struct folder folder = { .owner = account.user };

		folder.tag = strsep(&rest, ":");
		folder.mode = strsep(&rest, ":");
		folder.path = rest;
		if (!folder.path || !*folder.path)
			continue;
		decode(folder.path);
		if (mount_folder(&folder) < 0)
			return -1;
		count++;
	}
	return count;
}

/* The folder is entered again by its name, since it may now be under a mount. */
int mounts_make(const char *user)
{
	struct parameters parameters;
	char folder[PATH_MAX];
	int count;

	if (access(DONE_MARK, F_OK) == 0)
		return 0;
	if (parameters_read(&parameters) < 0 || !getcwd(folder, sizeof(folder))) {
		complain("cannot look for folders to mount");
		return -1;
	}
	mkdir(RUNTIME_FOLDER, 0755);
	count = mount_all(&parameters.kernel, user);
	if (count > 0 && chdir(folder) < 0)
		(void)!chdir("/");
	if (count >= 0)
		mknod(DONE_MARK, S_IFREG | 0600, 0);
	return count < 0 ? -1 : 0;
}
