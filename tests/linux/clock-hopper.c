/* Reads the clocks on one CPU after another, and fails if one goes back. */
#include <err.h>
#include <stdint.h>
#include <time.h>

#include "cycles.h"
#include "workload.h"

enum { CLOCKS = 3 };

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void hop(unsigned int thread, unsigned long number)
{
	static _Thread_local uint64_t last[CLOCKS];

	move_to_cpu(thread + number);
	const uint64_t now[CLOCKS] = { nanoseconds(CLOCK_MONOTONIC), nanoseconds(CLOCK_REALTIME), cycles() };
	for (int i = 0; i < CLOCKS; i++) {
		if (now[i] < last[i])
			errx(1, "clock %d went back by %lu", i, last[i] - now[i]);
		last[i] = now[i];
	}
}

int main(void)
{
	workload_run(1, hop);
	return 0;
}
