#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "family/home.h"
#include "launch/rootfs_skeleton.h"

enum { EXIT_SETUP_FAILED = 255 };

static int make_entry(int root, const struct skeleton_entry *entry)
{
	const char *path = entry->path + 1;
	int fd, written;

	if (S_ISDIR(entry->mode))
		return mkdirat(root, path, entry->mode & ALLPERMS);
	if (S_ISLNK(entry->mode))
		return symlinkat(entry->text, root, path);
	fd = openat(root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, entry->mode & ALLPERMS);
	if (fd < 0)
		return -1;
	written = dprintf(fd, "%s", entry->text);
	return close(fd) < 0 || written < 0 ? -1 : 0;
}

/* Leaves the folder empty if it fails. */
static int fill(int root, struct error *error)
{
	for (const struct skeleton_entry *entry = rootfs_skeleton; entry->path; entry++) {
		if (make_entry(root, entry) == 0)
			continue;
		error_set_errno(error, "cannot make the root's %s", entry->path);
		for (ptrdiff_t i = entry - rootfs_skeleton; i >= 0; i--)
			unlinkat(root, rootfs_skeleton[i].path + 1,
			         S_ISDIR(rootfs_skeleton[i].mode) ? AT_REMOVEDIR : 0);
		return -1;
	}
	return 0;
}

static int make_root(int home, const char *name, struct error *error)
{
	int root, result;

	if (name_check(name, error) < 0)
		return -1;
	/* A VM's files are its name, a dot and their kind. */
	if (strchr(name, '.'))
		return fail(error, "the name '%s' has a dot; choose one without", name);
	umask(0);
	if (mkdirat(home, name, 0755) < 0)
		return errno == EEXIST
		               ? fail(error, "$HOME/.lkvm/%s exists; remove it, or choose another name", name)
		               : fail_errno(error, "cannot make $HOME/.lkvm/%s", name);
	root = openat(home, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	result = root < 0 ? fail_errno(error, "cannot open $HOME/.lkvm/%s", name) : fill(root, error);
	if (root >= 0)
		close(root);
	if (result < 0)
		unlinkat(home, name, AT_REMOVEDIR);
	return result;
}

int command_setup(int argc, char **argv)
{
	const char *name = NULL;
	const struct flag flags[] = { { 0 } };
	const struct syntax syntax = { "setup", "NAME", flags, &name };
	struct error error;

	options_parse(&syntax, argc, argv);
	if (!name)
		usage_error(&syntax, "name the root to make");
	if (make_root(open_home_or_die(), name, &error) < 0)
		die(EXIT_SETUP_FAILED, "%s", error.text);
	diag(DIAG_INFO, DIAG_INFO, "made $HOME/.lkvm/%s; give that name to lkvm run -d", name);
	return 0;
}
