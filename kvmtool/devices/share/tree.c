#include "devices/share/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <search.h>
#include <stdlib.h>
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

/* Builds the path at the end of `buffer`, and returns its offset. */
static int spell_path(const struct tree *tree, const struct node *node, char buffer[PATH_MAX])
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
	start = spell_path(tree, node, buffer);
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

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct node *)a)->name, ((const struct node *)b)->name);
}

static struct node *known_child(struct node *folder, const char *name)
{
	struct node **found = tfind(&(struct node){ .name = (char *)name }, &folder->children, by_name);

	return found ? *found : NULL;
}

static int attach(struct node *node, struct node *folder, const char *name)
{
	char *copy = strdup(name);

	if (!copy)
		return -ENOMEM;
	if (node->name != node->former_name)
		free(node->name);
	node->name = copy;
	if (!tsearch(node, &folder->children, by_name))
		return -ENOMEM;
	node->parent = node_hold(folder);
	return 0;
}

/* Returns the parent, whose reference passes to the caller. */
static struct node *detach(struct node *node)
{
	struct node *parent = node->parent;

	if (parent)
		tdelete(node, &parent->children, by_name);
	node->parent = NULL;
	return parent;
}

/* The same, for a node whose name has gone or changed. */
static struct node *displace(struct tree *tree, struct node *node)
{
	if (tree_must_keep(tree, node->era) && !node->former_parent) {
		node->former_parent = node_hold(node->parent);
		node->former_name = node->name;
		SLIST_INSERT_HEAD(&tree->moved, node_hold(node), in_moved);
	}
	return detach(node);
}

struct node *node_hold(struct node *node)
{
	node->references++;
	return node;
}

void node_release(struct tree *tree, struct node *node)
{
	while (node && --node->references == 0) {
		struct node *parent = detach(node);

		free(node->name);
		free(node);
		tree->count--;
		node = parent;
	}
}

static int add_child(struct tree *tree, struct node *folder, const char *name, struct node **child)
{
	int result;

	if (tree->count == TREE_MAX_NODES)
		return -ENFILE;
	*child = calloc(1, sizeof(**child));
	if (!*child)
		return -ENOMEM;
	tree->count++;
	(*child)->era = tree->era;
	result = attach(node_hold(*child), folder, name);
	if (result < 0)
		node_release(tree, *child);
	return result;
}

int tree_add(struct tree *tree, struct node *folder, const char *name, int fd, struct node **added)
{
	struct stat file;
	int result;

	if (fstat(fd, &file) < 0)
		return -errno;
	tree_note_removal(tree, folder, name);
	result = add_child(tree, folder, name, added);
	if (result == 0)
		identify(tree, *added, fd, &file);
	return result;
}

int tree_find(struct tree *tree, struct node *folder, int fd, const char *name, struct node **found,
              struct stat *file)
{
	int child = examine(openat(fd, name, LOOK_ONLY), file), result = 0;
	struct node *node = known_child(folder, name);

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

void tree_note_removal(struct tree *tree, struct node *folder, const char *name)
{
	struct node *node = known_child(folder, name);

	if (node)
		node_release(tree, displace(tree, node));
}

static bool is_within(const struct node *node, const struct node *folder)
{
	while (node && node != folder)
		node = node->parent;
	return node;
}

void tree_note_move(struct tree *tree, struct node *from, const char *old_name, struct node *to,
                    const char *new_name)
{
	struct node *node = known_child(from, old_name), *old_parent;

	if (from == to && !strcmp(old_name, new_name))
		return;
	tree_note_removal(tree, to, new_name);
	if (!node)
		return;
	old_parent = displace(tree, node);
	/* The host allows such a move if it has just rearranged the folders itself. */
	if (!is_within(to, node))
		attach(node, to, new_name);
	node_release(tree, old_parent);
}

void tree_set_checkpoint(struct tree *tree, bool wanted)
{
	struct node *node;

	while ((node = SLIST_FIRST(&tree->moved))) {
		struct node *parent = node->former_parent;

		SLIST_REMOVE_HEAD(&tree->moved, in_moved);
		if (node->former_name != node->name)
			free(node->former_name);
		node->former_name = NULL;
		node->former_parent = NULL;
		node_release(tree, parent);
		node_release(tree, node);
	}
	tree->has_checkpoint = wanted;
	tree->era++;
}

/* All leave before any returns, since one may be in another's place. */
int tree_rewind(struct tree *tree)
{
	struct node *node;

	SLIST_FOREACH(node, &tree->moved, in_moved)
	node_release(tree, detach(node));
	SLIST_FOREACH(node, &tree->moved, in_moved)
	if (attach(node, node->former_parent, node->former_name) < 0)
		return -ENOMEM;
	tree_set_checkpoint(tree, true);
	return 0;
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
