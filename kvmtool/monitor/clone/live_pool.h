/*
 * A live VM's side of its pool, which its follower keeps. The VM logs its guest's writes and sends them on,
 * so that a fork pauses it only to send the last few pages and its state. It never waits for the follower:
 * when that is absent or behind, a fork is a plain one.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/loop.h"
#include "core/page_set.h"
#include "monitor/clone/follower.h"
#include "monitor/clone/load.h"
#include "monitor/clone/update_buffer.h"

struct child;

#define NO_POOL_WITH_HUGETLBFS                                                                               \
	"a live pool would take a huge page of --hugetlbfs for each page written; use a template's pool"

struct live_pool {
	uint32_t size; /* 0 if the VM has no pool */
	int64_t next_look, retry_ns;
	struct load_meter load;
	uint32_t busy_looks;
	struct error logged; /* the last cause that the log has had */

	/* The rest is in use only while there is a follower. */
	bool has_follower, has_served;
	struct watch follower;
	struct follower_status status;
	uint32_t updates;        /* sent */
	struct page_set pending; /* written, and not sent yet */
	uint64_t *written;       /* a bit for each page written since the follower was made */
	uint64_t written_count;
	struct update_buffer buffer;
};

/* For a VM that has joined its family. With 0 it has no pool. */
void live_pool_set_size(struct monitor *monitor, uint32_t size);

/*
 * With the vCPUs parked and the state saved. Returns whether the follower has taken the order; its clones
 * then report as those of a plain fork do.
 */
bool live_pool_take_order(struct monitor *monitor, const struct child *child);

/* Ends the follower and the logging, as a migration needs. A new follower is made later. */
void live_pool_suspend(struct monitor *monitor);

/* How long the event loop may sleep before live_pool_serve() has work, or -1 for ever. */
int live_pool_timeout_ms(const struct monitor *monitor);

/* Called after each turn of the event loop. It forks, so like fork_queue_serve() it may return in a clone. */
void live_pool_serve(struct monitor *monitor);
