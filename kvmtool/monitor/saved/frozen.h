/* The frozen fork that does the writing for a save or a round of a migration. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct monitor;

/* Like fork_frozen(), but the copy ends as soon as the far end of `peer`, a socket or a pipe, has closed. */
pid_t frozen_copy_for(struct monitor *monitor, int peer, int64_t *pause_ns, struct error *error);
