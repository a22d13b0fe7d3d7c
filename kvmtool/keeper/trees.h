/* Inside the keeper: which live VMs descend from which, and the stopping of them. */
#pragma once

#include "keeper/members.h"

/* What one client has said of a VM. It holds for the VM's descendants too, down to the next mark. */
enum mark { MARK_NONE, MARK_OWN, MARK_KEEP };

/* It starts zeroed, and the caller frees `items`. */
struct marks {
	struct marked_vm {
		uint32_t serial;
		enum mark mark;
	} * items;
	size_t count;
};

/* A VM that is kept stays so. Fails for lack of memory. */
int marks_set(struct marks *marks, uint32_t serial, enum mark mark);
/* Removes a MARK_OWN. */
void marks_disown(struct marks *marks, uint32_t serial);

/* Tells `top` and its descendants to stop, except the VM `spared` and those below `top` that are kept. */
void trees_stop(struct keeper *keeper, const struct marks *marks, uint32_t top, uint32_t spared);

/*
 * For an owner that has gone, and so can neither sync its guests nor deal with a VM that does not obey. Does
 * both in its place. Returns whether it had any VM.
 */
bool trees_stop_owned(struct keeper *keeper, const struct marks *marks, const struct owner *owner);

/* For each child of the keeper's that has died. */
void trees_note_death(struct keeper *keeper, pid_t child);
