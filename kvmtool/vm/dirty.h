/*
 * Which pages of RAM have been written, by the guest or by the monitor. Pages are counted in the host's
 * mapping, where the regions lie end to end.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct vm;

/* For a migration; one at a time. The vCPUs may be running. A fork's child has no watch. */
int dirty_watch_begin(struct vm *vm, struct error *error);

/*
 * With the vCPUs parked. Returns a bit for each page written since the watch began or since the last call,
 * in a bitmap that lasts until the next call here, or NULL.
 */
const uint64_t *dirty_watch_take(struct vm *vm, struct error *error);

void dirty_watch_end(struct vm *vm);
