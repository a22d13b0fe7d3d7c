#include "client/fleet_tree.h"

#include <stdlib.h>

#include "base/util.h"
#include "family/lineage.h"

/* Each serial's source is replaced in turn by its nearest VM: its own or an ancestor, counted from 1, or 0.
 */
static void find_parents(int home, struct fleet_family *family)
{
	uint32_t count, *nearest = lineage_read_all(home, family->vms[0]->record.family, &count);
	size_t next = 0;

	for (uint32_t serial = 0; nearest && serial < count && next < family->count; serial++) {
		const uint32_t above = nearest[serial] = serial ? nearest[nearest[serial]] : 0;

		for (; next < family->count && family->vms[next]->record.serial == serial; next++) {
			family->vms[next]->parent = above ? family->vms[above - 1] : NULL;
			nearest[serial] = next + 1;
		}
	}
	free(nearest);
}

void fleet_link_trees(struct fleet *fleet)
{
	for (struct fleet_family *family = fleet->families; family < fleet->families + fleet->family_count;
	     family++) {
		if (family->count > 1)
			find_parents(fleet->home, family);
		for (size_t i = family->count; i--;) {
			struct fleet_vm *vm = family->vms[i];
			struct fleet_vm **first = vm->parent ? &vm->parent->first_child : &family->first_root;

			vm->next_sibling = *first;
			*first = vm;
		}
	}
}

const struct fleet_vm *fleet_tree_next(const struct fleet_vm *vm)
{
	if (vm->first_child)
		return vm->first_child;
	while (vm && !vm->next_sibling)
		vm = vm->parent;
	return vm ? vm->next_sibling : NULL;
}

bool fleet_tree_lacks_top(const struct fleet_family *family)
{
	return family->vms[0]->record.serial;
}

struct tree_label fleet_tree_label(const struct fleet_vm *vm)
{
	const char *branches[TREE_MAX_LEVELS];
	struct tree_label label;
	char *end = label.text;
	size_t levels = 0;

	if (vm->record.serial)
		branches[levels++] = vm->next_sibling ? "|- " : "`- ";
	for (const struct fleet_vm *above = vm->parent;
	     above && above->record.serial && levels < TREE_MAX_LEVELS; above = above->parent)
		branches[levels++] = above->next_sibling ? "|  " : "   ";
	while (levels--)
		end = stpcpy(end, branches[levels]);
	stpcpy(end, vm->record.name);
	return label;
}
