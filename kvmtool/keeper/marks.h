/* Inside the keeper: what one client has said of its VMs. */
#pragma once

#include "keeper/members.h"

/* A VM's mark holds for its descendants too, down to the next mark. */
enum mark { MARK_NONE, MARK_OWN, MARK_KEEP };

/* It starts zeroed, and the caller frees `items`. */
struct marks {
	struct marked_vm {
		uint32_t serial;
		enum mark mark;
	} * items;
	size_t count, capacity;
};

/* A VM that is kept stays so. Fails for lack of memory. */
int marks_set(const struct keeper *keeper, struct marks *marks, uint32_t serial, enum mark mark);
void marks_remove(struct marks *marks, uint32_t serial);

/* The mark that holds for each serial from `first` on. The caller frees `marks`. */
struct marks_in_force {
	uint32_t first;
	uint8_t *marks; /* NULL if none holds, or for lack of memory */
};

struct marks_in_force marks_of_family(const struct keeper *keeper, const struct marks *marks);

/* As if `top` were owned, and nothing outside its tree were marked. */
struct marks_in_force marks_of_tree(const struct keeper *keeper, const struct marks *marks, uint32_t top);

static inline bool is_owned(struct marks_in_force in_force, uint32_t serial)
{
	return in_force.marks && serial >= in_force.first &&
	       in_force.marks[serial - in_force.first] == MARK_OWN;
}
