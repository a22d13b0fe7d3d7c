#include "devices/share/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/util.h"

enum { QID_FILE = 0, QID_LINK = 0x02, QID_FOLDER = 0x80 };
enum { CONFIGFS_MAGIC = 0x62656570, FUSECTL_MAGIC = 0x65735543, MQUEUE_MAGIC = 0x19800202 };
enum { NFSD_MAGIC = 0x6e667364, RPC_PIPEFS_MAGIC = 0x67596969 };

#define LOOK_ONLY (O_PATH | O_NOFOLLOW | O_CLOEXEC)

static bool is_kernel_interface(int fd)
{
	static const uint32_t kinds[] = {
		PROC_SUPER_MAGIC,    SYSFS_MAGIC,      DEBUGFS_MAGIC,      TRACEFS_MAGIC,
		SECURITYFS_MAGIC,    SELINUX_MAGIC,    SMACK_MAGIC,        CGROUP_SUPER_MAGIC,
		CGROUP2_SUPER_MAGIC, BPF_FS_MAGIC,     DEVPTS_SUPER_MAGIC, HUGETLBFS_MAGIC,
		EFIVARFS_MAGIC,      PSTOREFS_MAGIC,   BINFMTFS_MAGIC,     NSFS_MAGIC,
		CONFIGFS_MAGIC,      FUSECTL_MAGIC,    MQUEUE_MAGIC,       RDTGROUP_SUPER_MAGIC,
		NFSD_MAGIC,          RPC_PIPEFS_MAGIC,
	};
	struct statfs system;

	if (fstatfs(fd, &system) < 0)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if ((uint32_t)system.f_type == kinds[i])
			return true;
	return false;
}

static bool must_seal(const struct tree *tree, int fd, const struct stat *file)
{
	return is_file(tree->hidden, file) ||
	       (file->st_dev != tree->top.identity.device && is_kernel_interface(fd));
}

static void identify(const struct tree *tree, struct node *node, int fd, const struct stat *file)
{
	node->sealed = must_seal(tree, fd, file);
	node->identity = (struct identity){ file->st_dev, file->st_ino };
	node->type = file->st_mode & S_IFMT;
}

/* Takes what a call that opens has just returned. */
static int examine(int fd, struct stat *file)
{
	int error = errno;

	if (fd >= 0 && fstat(fd, file) == 0)
		return fd;
	if (fd >= 0) {
		error = errno;
		close(fd);
	}
	*file = (struct stat){ 0 };
	return error > 0 ? -error : -EIO;
}

int tree_open(struct tree *tree, const char *path, const struct stat *hidden)
{
	struct stat file;
	int fd = examine(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC), &file);

	if (fd < 0)
		return fd;
	*tree = (struct tree){ .fd = fd, .top.references = 1, .hidden = { hidden->st_dev, hidden->st_ino } };
	identify(tree, &tree->top, fd, &file);
	if (!tree->top.sealed)
		return 0;
	close(fd);
	return -EPERM;
}

int tree_spell_path(const struct tree *tree, const struct node *node, char buffer[PATH_MAX])
{
	size_t start = PATH_MAX;

	for (; node != &tree->top; node = node->parent) {
		size_t length = strlen(node->name);

		if (!node->parent)
			return -ENOENT;
		if (length >= start)
			return -ENAMETOOLONG;
		buffer[start - 1] = start == PATH_MAX ? '\0' : '/';
		start -= length + 1;
		memcpy(buffer + start, node->name, length);
	}
	return (int)start;
}

/* Renames by others can lead a known path through a sealed folder, which only going step by step shows. */
static int open_stepwise(const struct tree *tree, char *path, struct stat *file)
{
	int fd = examine(openat(tree->fd, strsep(&path, "/"), LOOK_ONLY), file);

	while (fd >= 0 && path) {
		int folder = fd;

		fd = must_seal(tree, folder, file)
		             ? -ENOENT
		             : examine(openat(folder, strsep(&path, "/"), LOOK_ONLY), file);
		close(folder);
	}
	return fd;
}

int tree_reach(struct tree *tree, struct node *node, struct stat *file)
{
	const struct open_how how = { .flags = LOOK_ONLY, .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
	char buffer[PATH_MAX];
	int start, fd;

	if (node == &tree->top)
		return examine(fcntl(tree->fd, F_DUPFD_CLOEXEC, 0), file);
	start = tree_spell_path(tree, node, buffer);
	if (start < 0)
		return start;
	fd = examine((int)syscall(SYS_openat2, tree->fd, buffer + start, &how, sizeof(how)), file);
	if (fd >= 0 && is_file(node->identity, file) && (file->st_mode & S_IFMT) == node->type)
		return fd;
	if (fd >= 0)
		close(fd);

	/* The host or a clone has replaced the file. A guest that caches names would never ask again. */
	fd = open_stepwise(tree, buffer + start, file);
	if (fd < 0)
		return fd;
	if ((file->st_mode & S_IFMT) != node->type ||
	    (!LIST_EMPTY(&node->open_fids) && !is_file(node->identity, file))) {
		close(fd);
		return -ESTALE;
	}
	identify(tree, node, fd, file);
	return fd;
}

int tree_enter(struct tree *tree, struct node *node)
{
	struct stat file;
	int fd = S_ISDIR(node->type) ? tree_reach(tree, node, &file) : -ENOTDIR;

	if (fd < 0 || !node->sealed)
		return fd;
	close(fd);
	return -ENOENT;
}

int tree_add(struct tree *tree, struct node *folder, const char *name, int fd, struct node **added)
{
	struct stat file;
	int result;

	if (fstat(fd, &file) < 0)
		return -errno;
	tree_note_removal(tree, folder, name);
	result = tree_add_unseen(tree, folder, name, added);
	if (result == 0)
		identify(tree, *added, fd, &file);
	return result;
}

int tree_find(struct tree *tree, struct node *folder, int fd, const char *name, struct node **found,
              struct stat *file)
{
	int child = examine(openat(fd, name, LOOK_ONLY), file), result = 0;
	struct node *node = node_child(folder, name);

	if (child < 0)
		return child;
	if (node && (file->st_mode & S_IFMT) == node->type &&
	    (is_file(node->identity, file) || LIST_EMPTY(&node->open_fids))) {
		identify(tree, node, child, file);
		*found = node_hold(node);
	} else {
		result = tree_add(tree, folder, name, child, found);
	}
	close(child);
	return result;
}

/* Linux caches nothing of a file whose version is 0. */
struct qid tree_qid(const struct tree *tree, struct identity identity, const struct stat *file)
{
	const uint64_t scatter = 0x9e3779b97f4a7c15;
	uint64_t system = (identity.device ^ tree->top.identity.device) * scatter;
	uint32_t version = file->st_mtim.tv_sec ^ file->st_mtim.tv_nsec ^ (uint64_t)file->st_size << 8;

	return (struct qid){
		.type = S_ISDIR(file->st_mode)   ? QID_FOLDER
		        : S_ISLNK(file->st_mode) ? QID_LINK
		                                 : QID_FILE,
		.version = version ? version : 1,
		.path = identity.inode ^ system >> 32 << 32,
	};
}
