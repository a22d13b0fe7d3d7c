/* The child's side of a fork: from a copy of the source's process to running clones, or to a template. */
#pragma once

#include <stdnoreturn.h>

#include "monitor/clone/fork.h"

struct child {
	struct fork_order order;
	uint32_t first; /* the index of the first clone that is still to be made */
	struct timing timing;
	struct vcpu *asking_vcpu; /* NULL if an operator asked */

	/*
	 * Pipes to the source. Each clone writes one struct clone_report to `reports`. Several clones run all
	 * or none: each writes a byte to `built` and closes it, then waits at `barrier` for a byte, or its
	 * end.
	 */
	int reports, built, barrier;
	int working_set_report; /* where a template wants the first clone's working set, or -1 */
};

/* Called right after fork(2). Returns only in a running clone or a template. */
void child_start(struct vm *vm, struct child *child);

/* The same in steps, for a pooled clone, which waits before the last. */
void child_leave_source(struct vm *vm, const int *keep, size_t count);
int child_build(struct vm *vm, struct error *error);
void child_launch(struct vm *vm, struct child *child, uint32_t index);

/* Removes all trace of a VM that has not run, and tells the source why unless `error` is NULL. */
noreturn void child_give_up(struct vm *vm, int reports, int built, const struct error *error);
