/* A family as a tree, in which each VM hangs from its nearest ancestor that is in the fleet. */
#pragma once

#include "client/fleet.h"

/* Deeper VMs are indented no further. */
enum { TREE_MAX_LEVELS = 16, TREE_LEVEL_WIDTH = 3 };

/* After fleet_find_families(). */
void fleet_link_trees(struct fleet *fleet);

/* The line after this one, from a family's `first_root` on; or NULL. */
const struct fleet_vm *fleet_tree_next(const struct fleet_vm *vm);

/* Whether the family's first VM is missing. Its roots then hang from a line that the caller prints. */
bool fleet_tree_lacks_top(const struct fleet_family *family);

/* The branches that lead to the VM, and its name. */
struct tree_label {
	char text[TREE_MAX_LEVELS * TREE_LEVEL_WIDTH + NAME_SIZE];
};

struct tree_label fleet_tree_label(const struct fleet_vm *vm);
