/* Inside the keeper: the stopping of a VM with its descendants. */
#pragma once

#include "keeper/marks.h"

/* Tells `top` and its descendants to stop, except the VM `spared` and those below `top` that are kept. */
void trees_stop(struct keeper *keeper, const struct marks *marks, uint32_t top, uint32_t spared);

/*
 * For an owner that has gone, and so can neither sync its guests nor deal with a VM that does not obey. Does
 * both in its place. Returns whether it had any VM.
 */
bool trees_stop_owned(struct keeper *keeper, const struct marks *marks, const struct owner *owner);

/* For each child of the keeper's that has died. */
void trees_note_death(struct keeper *keeper, pid_t child);
