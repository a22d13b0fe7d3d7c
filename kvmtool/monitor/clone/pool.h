/* A template's pool: children with their VMs built and their working sets mapped, who wait to be named. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/loop.h"

struct monitor;
struct child;

struct pool {
	TAILQ_HEAD(, pooled_clone) clones; /* oldest first */
	uint32_t building;
	uint64_t built; /* ever */
	int64_t last_taken;
	bool failed; /* no clone is built until the next is asked for */
	struct error error;
};

void pool_attach(struct monitor *monitor);

/* Gives the first of the child's clones to ready clones, and moves `child->first` past them. */
void pool_hand_over(struct monitor *monitor, struct child *child);

/* Has the clones replaced one by one. */
void pool_renew(struct monitor *monitor);

/* Starts what clones are missing, if it is time. It returns in each too, once that is a running clone. */
void pool_refill(struct monitor *monitor);

/* How long the event loop may sleep before pool_refill() has work, or -1 for ever. */
int pool_timeout_ms(const struct monitor *monitor);
