/* virtio-balloon, with statistics and free-page reporting. */
#pragma once

#include "devices/virtio/virtio.h"

/* How many of virtio's statistics we know, by tag. One that the guest has not given is UINT64_MAX. */
enum { BALLOON_STATISTICS = 10 };

/* How many can wait for statistics at once. */
enum { BALLOON_MAX_ASKERS = 272 };

struct balloon;

typedef void statistics_answer(struct machine *machine, void *asker,
                               const uint64_t values[BALLOON_STATISTICS]);

int balloon_create(struct virtio_bus *bus, struct error *error);
/* Returns NULL if the VM has none. */
struct balloon *balloon_find(const struct machine *machine);

/* Moves the target, but not below zero or beyond RAM. Gives it, and what the guest holds so far, in MiB. */
void balloon_move(struct machine *machine, struct balloon *balloon, int64_t mib, uint32_t *target,
                  uint32_t *actual);

/*
 * Unless this fails, `answer` is called, perhaps at once. A guest that is paused, or is silent for some
 * seconds, is answered for with what it last said.
 */
int balloon_ask_statistics(struct machine *machine, struct balloon *balloon, bool is_paused,
                           statistics_answer *answer, void *asker, struct error *error);

extern const struct virtio_type balloon_type;
