/* What a clone may take of the host, under --cgroup. */
#pragma once

#include <stdint.h>

enum { CPU_PERIOD_US = 100000 };

/* The kernel's least quota is a millisecond. */
#define CLONE_CORES_MIN 0.01
#define CLONE_CORES_MAX 4096.0

/* 0 stands for no limit. */
struct clone_limits {
	uint64_t memory;
	uint64_t cpu_us; /* in each period */
};

static inline uint64_t tighter_limit(uint64_t one, uint64_t other)
{
	return one && (!other || one < other) ? one : other;
}

static inline struct clone_limits clone_limits_tighter(struct clone_limits one, struct clone_limits other)
{
	return (struct clone_limits){ tighter_limit(one.memory, other.memory),
		                      tighter_limit(one.cpu_us, other.cpu_us) };
}
