/* The tree's names in memory. Nothing here touches the host's files. */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "devices/share/tree.h"

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct node *)a)->name, ((const struct node *)b)->name);
}

struct node *node_child(struct node *folder, const char *name)
{
	struct node **found = tfind(&(struct node){ .name = (char *)name }, &folder->children, by_name);

	return found ? *found : NULL;
}

int node_place(struct node *node, struct node *folder)
{
	if (!tsearch(node, &folder->children, by_name))
		return -ENOMEM;
	node->parent = node_hold(folder);
	return 0;
}

static int attach(struct node *node, struct node *folder, const char *name)
{
	char *copy = strdup(name);

	if (!copy)
		return -ENOMEM;
	if (node->name != node->former_name)
		free(node->name);
	node->name = copy;
	return node_place(node, folder);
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
		node_hold(node);
		SLIST_INSERT_HEAD(&tree->moved, node, in_moved);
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

struct node *tree_add_loose(struct tree *tree, const char *name)
{
	struct node *node = calloc(1, sizeof(*node));

	if (!node || !(node->name = strdup(name))) {
		free(node);
		return NULL;
	}
	tree->count++;
	node->era = tree->era;
	return node_hold(node);
}

int tree_add_unseen(struct tree *tree, struct node *folder, const char *name, struct node **child)
{
	int result;

	if (tree->count == TREE_MAX_NODES)
		return -ENFILE;
	*child = tree_add_loose(tree, name);
	if (!*child)
		return -ENOMEM;
	result = node_place(*child, folder);
	if (result < 0)
		node_release(tree, *child);
	return result;
}

void tree_note_removal(struct tree *tree, struct node *folder, const char *name)
{
	struct node *node = node_child(folder, name);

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
	struct node *node = node_child(from, old_name), *old_parent;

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
