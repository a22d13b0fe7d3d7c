/*
 * Clones made ahead of time, with VMs built and working sets mapped, but no names yet. They are children of a
 * template, or of a live VM's follower.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/loop.h"

struct monitor;
struct child;
struct update;

/* A pool that is at least half full waits this long to refill, leaving the cores to the clones' jobs. */
enum { POOL_REST_MS = 100 };

struct pool {
	TAILQ_HEAD(, pooled_clone) clones; /* oldest first */
	uint32_t size, ready, building;
	uint64_t built; /* ever */
	int64_t last_taken;
	bool failed; /* no clone is built until the next is asked for */
	struct error error;
};

void pool_attach(struct monitor *monitor, uint32_t size);

/* Supplies as many of the order's clones as the pool has ready, and moves `child->first` past them. */
void pool_hand_over(struct monitor *monitor, const struct update *update, struct child *child);

/* Sends an update's pages to every clone that is left. */
void pool_update(struct monitor *monitor, const struct update *update);

/* For a new working set. The pooled clones are replaced one by one, and serve until then. */
void pool_renew(struct monitor *monitor);

/* Forks a clone for the pool, if one is due. Returns in that clone too, once it has been taken and runs. */
void pool_refill(struct monitor *monitor);

/* How long the event loop may sleep before pool_refill() has work, or -1 for ever. */
int pool_timeout_ms(const struct monitor *monitor);
