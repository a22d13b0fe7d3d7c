/* The CPU's own counter of time. */
#pragma once

#include <stdint.h>

static inline uint64_t cycles(void)
{
	return __builtin_ia32_rdtsc();
}
