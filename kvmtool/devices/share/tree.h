/*
 * The names that a guest has looked up, and the one way from them to the host's files.
 *
 * A guest may know a million names, so a node has no descriptor that a fork would have to copy. It is found
 * anew from the top for each request, by a path that may hold no link. Functions that return an int fail
 * with a negative errno value.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "devices/share/wire.h"

enum { TREE_MAX_NODES = 1 << 20 };

struct identity {
	dev_t device;
	ino_t inode;
};

struct node {
	char *name;
	struct node *parent; /* NULL at the top, and once the name is gone */
	void *children;      /* for tsearch(3) */
	unsigned int references;
	struct identity identity;
	mode_t type;
	bool sealed; /* shown as an empty folder, or as a file that cannot be opened */

	/* While there are any, the node stands for their file, whatever becomes of the name. */
	LIST_HEAD(, fid) open_fids;

	uint32_t index; /* for session_hand_over() */

	uint64_t era;
	struct node *former_parent; /* where it was at the checkpoint, if it has left that place */
	char *former_name;
	SLIST_ENTRY(node) in_moved;
};

struct tree {
	int fd;
	struct node top;
	struct identity hidden;
	size_t count;

	bool has_checkpoint;
	uint64_t era; /* nodes and fids of an earlier one were there at the checkpoint */
	SLIST_HEAD(, node) moved;
};

static inline bool tree_must_keep(const struct tree *tree, uint64_t era)
{
	return tree->has_checkpoint && era != tree->era;
}

static inline bool is_file(struct identity identity, const struct stat *file)
{
	return identity.device == file->st_dev && identity.inode == file->st_ino;
}

/*
 * The kernel's own file systems are sealed, since /proc would give the guest the monitor's memory, and so is
 * the folder `hidden`. Fails with EPERM if `path` is one of these.
 */
int tree_open(struct tree *tree, const char *path, const struct stat *hidden);

/* Returns an O_PATH descriptor, which the caller closes. A link is not followed. */
int tree_reach(struct tree *tree, struct node *node, struct stat *file);

/* The same, for a node whose entries are to be used. */
int tree_enter(struct tree *tree, struct node *node);

/* Looks `name` up in `folder`, for which tree_enter() gave `fd`, and gives the caller a reference. */
int tree_find(struct tree *tree, struct node *folder, int fd, const char *name, struct node **found,
              struct stat *file);

/* The same, for a file that has just been made under that name, and is open as `fd`. */
int tree_add(struct tree *tree, struct node *folder, const char *name, int fd, struct node **added);

/* The same, for a name that has not been looked up. Once it has a type, tree_reach() finds out the rest. */
int tree_add_unseen(struct tree *tree, struct node *folder, const char *name, struct node **child);

/* The same in two steps. The first gives a node that is in no folder, or NULL. */
struct node *tree_add_loose(struct tree *tree, const char *name);
int node_place(struct node *node, struct node *folder);

/* Builds the path of any node but the top at the end of `buffer`, and returns its offset. */
int tree_spell_path(const struct tree *tree, const struct node *node, char buffer[PATH_MAX]);

/* Returns NULL if the guest has not looked that name up. */
struct node *node_child(struct node *folder, const char *name);

struct node *node_hold(struct node *node);
void node_release(struct tree *tree, struct node *node);

/* These record what has been done on the host. */
void tree_note_removal(struct tree *tree, struct node *folder, const char *name);
void tree_note_move(struct tree *tree, struct node *from, const char *old_name, struct node *to,
                    const char *new_name);

/* Takes the names as they are now for its checkpoint, or has none. */
void tree_set_checkpoint(struct tree *tree, bool wanted);

/* Puts the names back. Only fids from the checkpoint may be left. The host's files stay as they are. */
int tree_rewind(struct tree *tree);

/* Inode numbers of different file systems are kept apart. */
struct qid tree_qid(const struct tree *tree, struct identity identity, const struct stat *file);
