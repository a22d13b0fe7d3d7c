#include "memory.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "../system/cover.h"
#include "ending.h"

#define NEW_ROOT "/.hyperfork-root"
#define LINKS NEW_ROOT NEW_ROOT      /* has one name for each file with several, while they are moved */
#define HIDDEN_FOLDER "/dev/scratch" /* by the mount on /dev */

static long type_of(const char *path)
{
	struct statfs system;

	return statfs(path, &system) < 0 ? 0 : system.f_type;
}

/* The old file is emptied, so that RAM holds only one of them twice. Init's own is busy, and stays. */
static int move_contents(const char *from, const char *to)
{
	int in = open(from, O_RDONLY), out = open(to, O_WRONLY | O_CREAT | O_EXCL, 0600);
	ssize_t size;

	while ((size = sendfile(out, in, NULL, INT_MAX)) > 0)
		continue;
	close(in);
	close(out);
	if (size == 0)
		(void)!truncate(from, 0);
	return (int)size;
}

static int move_file(const FTSENT *old, const char *to)
{
	char first_name[sizeof(LINKS) + 24];

	snprintf(first_name, sizeof(first_name), LINKS "/%ju", (uintmax_t)old->fts_statp->st_ino);
	if (old->fts_statp->st_nlink == 1)
		return move_contents(old->fts_path, to) < 0 ? -1 : unlink(old->fts_path);
	if (access(first_name, F_OK) < 0 && move_contents(old->fts_path, first_name) < 0)
		return -1;
	return link(first_name, to);
}

static int copy_link(const char *from, const char *to)
{
	char target[PATH_MAX] = "";

	return readlink(from, target, sizeof(target) - 1) < 0 ? -1 : symlink(target, to);
}

static int copy_attributes(const struct stat *old, const char *to)
{
	if (lchown(to, old->st_uid, old->st_gid) < 0 ||
	    (!S_ISLNK(old->st_mode) && chmod(to, old->st_mode) < 0))
		return -1;
	return utimensat(AT_FDCWD, to, (struct timespec[]){ old->st_atim, old->st_mtim },
	                 AT_SYMLINK_NOFOLLOW);
}

static int move_entry(const FTSENT *old)
{
	char to[sizeof(NEW_ROOT) + PATH_MAX];
	int result = 0;

	snprintf(to, sizeof(to), NEW_ROOT "%s", old->fts_path);
	switch (old->fts_info) {
	case FTS_D:
		return mkdir(to, 0700) < 0 && errno != EEXIST ? -1 : 0;
	case FTS_DP:
		break;
	case FTS_F:
		result = move_file(old, to);
		break;
	case FTS_SL:
		result = copy_link(old->fts_path, to);
		break;
	case FTS_DEFAULT:
		result = mknod(to, old->fts_statp->st_mode, old->fts_statp->st_rdev);
		break;
	default:
		errno = old->fts_errno;
		return -1;
	}
	return result < 0 ? -1 : copy_attributes(old->fts_statp, to);
}

static int remove_entry(const FTSENT *entry)
{
	return entry->fts_info == FTS_D ? 0 : remove(entry->fts_path);
}

static void walk(char *top, int (*visit)(const FTSENT *entry))
{
	FTS *tree = fts_open((char *[]){ top, NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
	const FTSENT *entry;

	if (!tree)
		fail("read", top);
	while ((entry = fts_read(tree)))
		if (visit(entry) < 0)
			fail("make room for", entry->fts_path);
	fts_close(tree);
}

/* Given root=, as it is with any disk, the kernel unpacks an initramfs into a ramfs, which has no size. */
static bool move_to_tmpfs(void)
{
	if (mount("rootfs", NEW_ROOT, "tmpfs", 0, "size=100%") < 0)
		return false;
	if (mkdir(LINKS, 0700) < 0)
		fail("create", LINKS);
	walk("/", move_entry);
	walk(LINKS, remove_entry);
	return true;
}

/* The rest is for the kernel, which needs some for each file too, and for programs. */
static void limit_size(const char *mount_point)
{
	struct sysinfo ram;
	struct statfs files;
	char option[32];
	uintmax_t used;

	if (sysinfo(&ram) < 0 || statfs(mount_point, &files) < 0)
		return;
	used = (files.f_blocks - files.f_bfree) * files.f_bsize;
	snprintf(option, sizeof(option), "size=%ju", used + ram.freeram * ram.mem_unit / 3 * 2);
	if (mount(NULL, mount_point, NULL, MS_REMOUNT, option) < 0)
		complain("limit the size of", mount_point);
}

int memory_settle_root(bool keep_ramfs)
{
	const long type = type_of("/");
	int old_root;

	if (type != TMPFS_MAGIC && type != RAMFS_MAGIC)
		return -1;
	old_root = open("/", O_PATH);
	if (mkdir(NEW_ROOT, 0700) < 0)
		fail("create", NEW_ROOT);
	if ((type != RAMFS_MAGIC || keep_ramfs || !move_to_tmpfs()) &&
	    mount("/", NEW_ROOT, NULL, MS_BIND | MS_REC, NULL) < 0)
		fail("mount", "the root");
	if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		fail("enter", "the root");
	unlinkat(old_root, &NEW_ROOT[1], AT_REMOVEDIR);
	close(old_root);
	if (type_of("/") != TMPFS_MAGIC)
		return -1;
	limit_size("/");
	mkdir("/dev", 0755);
	mkdir(HIDDEN_FOLDER, 0700);
	return open(HIDDEN_FOLDER, O_PATH | O_CLOEXEC);
}

void memory_mount_scratch(int folder_in_root)
{
	mkdir(RUNTIME_FOLDER, 0755);
	mkdir(SCRATCH_FOLDER, 0700);
	if (folder_in_root < 0) {
		if (mount("scratch", SCRATCH_FOLDER, "tmpfs", 0, "mode=0700") < 0)
			complain("mount", SCRATCH_FOLDER);
		limit_size(SCRATCH_FOLDER);
		return;
	}
	if (fchdir(folder_in_root) < 0 || mount(".", SCRATCH_FOLDER, NULL, MS_BIND, NULL) < 0 ||
	    chdir("/") < 0)
		complain("mount", SCRATCH_FOLDER);
	close(folder_in_root);
}

void memory_mount_folder(const char *path, mode_t mode)
{
	char source[64];

	snprintf(source, sizeof(source), SCRATCH_FOLDER "%s", strrchr(path, '/'));
	mkdir(path, 0755);
	if (mkdir(source, 0) < 0 || chmod(source, mode) < 0 || mount(source, path, NULL, MS_BIND, NULL) < 0)
		complain("mount", path);
}
