#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folder.h"
#include "base/util.h"
#include "cli/commands.h"
#include "client/save.h"
#include "family/verified.h"
#include "storage/image.h"

#define DRAFT ".lkvm-save-"

/* A new file that takes the place of `name` only once it is whole. */
struct target {
	const char *path;
	int folder, fd;
	char name[PATH_MAX], draft[32], link[32];
	bool has_draft; /* the file has the draft's name */
};

static int open_folder(struct target *target, struct error *error)
{
	const char *path = target->path;
	char real[PATH_MAX], copy[PATH_MAX];
	struct stat old;

	if (stat(path, &old) == 0 ? !S_ISREG(old.st_mode) : !*path || path[strlen(path) - 1] == '/')
		return fail(error, "'%s' is not a regular file; name one to save to", path);
	if (realpath(path, real))
		path = real;
	else if (errno != ENOENT)
		return fail_errno(error, "cannot create %s", path);
	copy_text(copy, path);
	copy_text(target->name, basename(copy));
	copy_text(copy, path);
	target->folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return target->folder < 0 ? fail_errno(error, "cannot create %s", target->path) : 0;
}

/* A draft is locked before its first byte is written, so one with bytes and no lock is a dead writer's. */
static int remove_if_dead(int folder, char *draft, void *context)
{
	int fd = openat(folder, draft, O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
	struct stat file;

	(void)context;
	if (fd >= 0 && fstat(fd, &file) == 0 && file.st_uid == geteuid() && file.st_size &&
	    flock(fd, LOCK_EX | LOCK_NB) == 0)
		unlinkat(folder, draft, 0);
	fd_close(&fd);
	return 0;
}

/* Where the file system allows, the draft has no name, so a crash leaves nothing. */
static int open_target(struct target *target, struct error *error)
{
	unsigned long long nonce = getpid();

	if (open_folder(target, error) < 0 ||
	    image_check_replaceable(target->folder, target->name, target->path, error) < 0)
		return -1;
	folder_scan(target->folder, DRAFT "????????????????", remove_if_dead, NULL);
	(void)!getrandom(&nonce, sizeof(nonce), 0);
	snprintf(target->draft, sizeof(target->draft), DRAFT "%016llx", nonce);
	target->fd = openat(target->folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	snprintf(target->link, sizeof(target->link), "/proc/self/fd/%d", target->fd);
	if (access(target->link, F_OK) == 0)
		return 0;
	fd_close(&target->fd);
	target->fd = openat(target->folder, target->draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	target->has_draft = target->fd >= 0;
	return target->fd < 0 ? fail_errno(error, "cannot create %s", target->path) : 0;
}

static int publish(struct target *target, struct error *error)
{
	if (fsync(target->fd) < 0 || (!target->has_draft && linkat(AT_FDCWD, target->link, target->folder,
	                                                           target->draft, AT_SYMLINK_FOLLOW) < 0))
		return fail_errno(error, "cannot write %s", target->path);
	target->has_draft = true;
	if (image_check_replaceable(target->folder, target->name, target->path, error) < 0)
		return -1;
	if (renameat(target->folder, target->draft, target->folder, target->name) < 0)
		return fail_errno(error, "cannot write %s", target->path);
	target->has_draft = false;
	if (fsync(target->folder) < 0 && errno != EINVAL)
		return fail_errno(error, "%s is written, but may not outlast a crash", target->path);
	return 0;
}

static int save(const struct client *client, struct target *target, struct error *error)
{
	if (open_target(target, error) < 0)
		return -1;
	flock(target->fd, LOCK_EX);
	return save_to_file(client, target->fd, target->path, error) < 0 ? -1 : publish(target, error);
}

int command_save(int argc, char **argv)
{
	const char *name = NULL;
	struct target target = { .folder = -1, .fd = -1 };
	const struct flag flags[] = { NAME_FLAG(&name), { 0 } };
	const struct syntax syntax = { "save", "-n NAME FILE", flags, &target.path };
	struct client client;
	struct error error;
	int home;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	if (!target.path)
		usage_error(&syntax, "name the file to write");
	if (!strcmp(target.path, "-"))
		usage_error(&syntax, "a VM is saved to a file, not to stdout; lkvm migrate writes a stream");
	home = open_home_or_die();
	if (client_open(&client, home, name, CLIENT_WAIT_FOR_EVER, &error) < 0)
		die_of(&error);
	if (save(&client, &target, &error) < 0) {
		if (target.has_draft)
			unlinkat(target.folder, target.draft, 0);
		die_of(&error);
	}
	verified_add(home, target.fd);
	return 0;
}
