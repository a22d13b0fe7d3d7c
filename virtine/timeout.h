/* Interrupts the calling thread at a deadline, whether it is in the guest or waits in a system call. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct timeout {
	int signal, timer;
	bool was_blocked;
};

/* Gives the signal a handler that does nothing. Fails if the program has one of its own for it. */
int timeout_claim_signal(int signal, struct error *error);

/* The deadline is by the monotonic clock. timeout_stop() follows a success, on the same thread. */
int timeout_start(struct timeout *timeout, int signal, int64_t deadline, struct error *error);
void timeout_stop(struct timeout *timeout);
