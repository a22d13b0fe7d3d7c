/* virtio-balloon, with statistics and free-page reporting. */
#pragma once

#include "devices/virtio/virtio.h"

/* How many of virtio's statistics we know, by tag. One that the guest has not given is UINT64_MAX. */
enum { BALLOON_STATISTICS = 10 };

typedef void statistics_answer(struct vm *vm, void *asker, const uint64_t values[BALLOON_STATISTICS]);

int balloon_create(struct virtio_bus *bus, struct error *error);

/* Moves the target, but not below zero or beyond RAM. Gives it, and what the guest holds so far, in MiB. */
int balloon_move(struct vm *vm, int64_t mib, uint32_t *target, uint32_t *actual, struct error *error);

/*
 * Unless this fails, `answer` is called, perhaps at once. A guest that is paused, or is silent for some
 * seconds, is answered for with what it last said.
 */
int balloon_ask_statistics(struct vm *vm, statistics_answer *answer, void *asker, struct error *error);

extern const struct virtio_type balloon_type;
