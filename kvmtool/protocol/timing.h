/* Where a clone's time went. */
#pragma once

#include <jansson.h>
#include <stdint.h>

enum phase {
	PHASE_PARK,
	PHASE_SAVE,
	PHASE_FORK,
	PHASE_CREATE_VM,
	PHASE_LOAD_STATE,
	PHASE_MAP_PAGES,
	PHASE_ATTACH,
	PHASE_RUN,
	PHASE_COUNT,
};

/* Monotonic times in nanoseconds, or 0 for what has not happened. Each phase starts where the last ended. */
struct timing {
	int64_t requested;
	int64_t phase_end[PHASE_COUNT];
	int64_t first_exit; /* the guest's first access to the fork ports */
	uint8_t pooled;
};

/* Adds pooled, start_us, phases_us and first_exit_us to `object`, as far as they are known. */
void timing_describe(const struct timing *timing, json_t *object);
