/* The source's side of a fork: taking orders, copying the process, and collecting the outcome. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/loop.h"
#include "family/home.h"
#include "monitor/clone/rewind.h"
#include "protocol/clone_limits.h"
#include "protocol/network_status.h"
#include "protocol/template_status.h"
#include "protocol/timing.h"

struct monitor;
struct vcpu;

/* A vCPU's request that has not been served yet. It is guest state: a clone made meanwhile inherits it. */
struct guest_fork {
	uint32_t count; /* 0 if there is none */
	bool classic;   /* came through HyperFork's port, which has no answer */
	int64_t requested;
};

#define CLONE_WAS_KILLED                                                                                     \
	"a clone was killed while it was being built; see that the host has memory to spare, and that any --clone-memory and --timeout leave it room"

struct fork_order {
	uint32_t count;
	char name[NAME_SIZE]; /* empty for default names */
	bool numbered;        /* the clones are NAME-1 to NAME-count */
	bool detach;
	enum resettable resettable;
	int64_t timeout_ns; /* 0 for the family's own */
	int64_t requested;
	uint64_t owner; /* see protocol/keeper_abi.h; or 0 */

	/* What the clones and their descendants are held to, beyond their source; see restrictions.h. */
	struct clone_limits limits;
	bool narrows_network;
	int closed_set; /* if so, a file that holds one. The order owns it. */

	uint32_t pool; /* the size of the pool that each copy is to have */

	bool template; /* makes one, in place of a clone */
	bool working_set;
};

/*
 * Whether it can use a pool and a working set. A template has no VM at all, and a resettable clone needs one
 * that logs dirty pages from its creation.
 */
static inline bool fork_order_is_plain(const struct fork_order *order)
{
	return !order->template && order->resettable == RESETTABLE_NEVER;
}

/* What each clone sends its source, once it runs or has failed. */
struct clone_report {
	uint32_t index;
	int32_t pid;
	bool failed;
	char name[NAME_SIZE];
	struct timing timing;
	struct template_status template;
	struct network_status network;
	struct error error;
};

/* Either all the clones run, or there is an error and none does. */
struct fork_outcome {
	const struct error *error;
	const struct clone_report *clones;
	uint32_t count;
	int64_t pause_ns;
};

typedef void fork_answer(struct monitor *monitor, void *asker, const struct fork_outcome *outcome);

struct fork_queue {
	TAILQ_HEAD(, fork_job) waiting, underway;
	bool serving_guest;
};

void fork_queue_init(struct fork_queue *queue);

/*
 * Unless this fails, it takes over the order's file, and `answer` is called later from the event loop, in the
 * source alone.
 */
int fork_queue_add(struct monitor *monitor, const struct fork_order *order, fork_answer *answer, void *asker,
                   struct error *error);

/* For a vCPU that is serving an exit. The whole VM stops until the request has its answer. */
void fork_queue_add_guest(struct monitor *monitor, struct vcpu *vcpu, uint32_t count, bool classic);

/* For when the vCPUs' requests have been loaded, and none is being served. */
void fork_queue_review_guest(struct monitor *monitor);

/*
 * Starts what is waiting. Like fork(2) it returns in each clone too, as that running clone; so it is called
 * between turns of the event loop, where no handler is under way.
 */
void fork_queue_serve(struct monitor *monitor);

/*
 * Copies the process of a VM or a template, with its state saved. Returns 0 in the copy, which has no threads
 * and no descriptor but `keep` and those that a clone would inherit, and must end with _exit(). The vCPUs run
 * again on return, unless the caller has a hold of its own on them.
 */
pid_t fork_frozen(struct monitor *monitor, int keep, int64_t *pause_ns, struct error *error);

bool fork_queue_is_busy(const struct monitor *monitor);
