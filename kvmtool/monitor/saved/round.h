/* Writes one round of a migration to `fd`, as protocol/migration_orders.h describes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct monitor;

struct round {
	const uint64_t *dirty; /* NULL for the first, which has the plan and all contents */
	bool is_last;          /* it has the state, which vm_save() has read */
	bool is_paused;        /* by an operator, so that the copy is to start paused */
	uint64_t limit;        /* past this many bytes it fails, with the code EFBIG */
};

int round_write(struct monitor *monitor, const struct round *round, int fd, struct error *error);

void round_write_failure(int fd, const struct error *error);
