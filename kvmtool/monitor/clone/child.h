/* The child's side of a fork: from a copy of the source's process to running clones, or to a template. */
#pragma once

#include <stdnoreturn.h>

#include "monitor/build.h"

struct child {
	struct fork_order order;
	uint32_t first; /* the index of the first clone that is still to be made; in a clone, its own */
	struct timing timing;
	struct vcpu *asking_vcpu; /* NULL if an operator asked */
	int64_t source_deadline;  /* which may have moved since a pool's process was forked */

	/*
	 * Pipes to the source. Each clone writes one struct clone_report to `reports`. Several clones run all
	 * or none: each writes a byte to `built` and closes it, then waits at `barrier` for a byte, or its
	 * end.
	 */
	int reports, built, barrier;
	int working_set_report; /* where the source wants the first clone's working set, or -1 */

	int keeper_answer; /* in a clone: the socket on which it is to get its name */
};

/* Called right after fork(2). Returns only in a running clone or a template. */
void child_start(struct monitor *monitor, struct child *child);

/*
 * A clone's own steps, which a pooled clone takes too. The first comes as soon as `child` is known, and has
 * the keeper make the clone's files meanwhile. The next is for a struct state_source whose context is
 * the struct child. The last follows monitor_build(), and tells the source.
 */
int child_begin(struct monitor *monitor, struct child *child, struct error *error);
build_step child_join;
void child_finish(struct monitor *monitor, struct child *child);

/* Closes this process's ends of the clones' pipes, and the order's file. */
void child_close_pipes(struct child *child);

void child_report_failure(int reports, const struct error *error);

/* Removes all trace of a VM that has not run, and tells the source why unless `error` is NULL. */
noreturn void child_give_up(struct monitor *monitor, int reports, int built, const struct error *error);
