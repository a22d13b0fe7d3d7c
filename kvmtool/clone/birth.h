/* The child's side of a fork: from a copy of the source's process to one or more running clones. */
#pragma once

#include "clone/fork.h"

struct birth {
	struct fork_order order;
	struct timing timing;
	struct vcpu *asking_vcpu; /* NULL if an operator asked */

	/*
	 * Pipes to the source. Each clone writes one struct clone_report to `reports`. Several clones run all
	 * or none: each writes a byte to `built` and closes it, then waits at `gate` for a byte, or its end.
	 */
	int reports, built, gate;
};

/* Called right after fork(2). Returns only in a running clone. */
void birth_give(struct vm *vm, struct birth *birth);
