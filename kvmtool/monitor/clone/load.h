/* Tells whether a guest is at work, so that what would slow it can wait. */
#pragma once

#include "base/util.h"

struct load_meter {
	int64_t time, cpu_time; /* at the last reading */
};

/* Whether the process has used over half a core since the last reading. */
static inline bool load_was_high(struct load_meter *meter)
{
	const struct load_meter before = *meter;

	*meter = (struct load_meter){ now_ns(), clock_ns(CLOCK_PROCESS_CPUTIME_ID) };
	return 2 * (meter->cpu_time - before.cpu_time) > meter->time - before.time;
}
