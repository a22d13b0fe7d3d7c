/*
 * A follower is a copy of a live VM that never runs. It takes the VM's updates into its own RAM, keeps the
 * pool, and serves the VM's forks, so that the VM need not call fork(2) again. It has no name, and ends with
 * the VM.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct monitor;

/* What it sends its source, whenever that has changed. */
struct follower_status {
	uint32_t updates; /* how many it has taken */
	uint32_t ready;
	bool working_set_follows; /* as the next message */
	struct error failure;     /* why the pool is not being refilled, or empty */
};

/* Called in a frozen copy, with the socket to its source. Returns only in a running clone. */
void follower_serve(struct monitor *monitor, int socket, uint32_t pool_size);
