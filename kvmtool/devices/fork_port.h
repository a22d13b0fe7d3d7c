/* The ports through which a guest forks, ends and times itself. fork_port_abi.h has their values. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct fork_port_state {
	uint32_t generation;
	bool ends_silently, forbids_forks; /* the operator's choices, which a saved VM does not carry */
	uint32_t timer_resets;
	int64_t timer_started; /* wall time in nanoseconds */
};

/* A vCPU's request that has not been served yet. It is guest state: a clone made meanwhile inherits it. */
struct guest_fork {
	uint32_t count; /* 0 if there is none */
	bool classic;   /* came through HyperFork's port, which has no answer */
	int64_t requested;
};
