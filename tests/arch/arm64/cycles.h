/* The CPU's own counter of time. */
#pragma once

#include <stdint.h>

static inline uint64_t cycles(void)
{
	uint64_t count;

	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(count) : : "memory");
	return count;
}
