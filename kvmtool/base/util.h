#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* For qsort(3) */
#define COMPARE(left, right) (((left) > (right)) - ((left) < (right)))

/* Copies a string into an array, cutting it to fit. */
#define copy_text(array, text) snprintf(array, sizeof(array), "%.*s", (int)sizeof(array) - 1, text)
#define terminate_text(array) ((array)[sizeof(array) - 1] = '\0')

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define NS_PER_SECOND INT64_C(1000000000)

/* `size` is at least 1. */
static inline bool is_zero(const void *bytes, size_t size)
{
	const uint8_t *first = bytes;

	return !*first && !memcmp(first, first + 1, size - 1);
}

/* The unit of mappings, of /proc/PID/pagemap and of KVM's dirty log. A guest's pages may be smaller. */
static inline uint64_t host_page(void)
{
	return getpagesize();
}

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static inline int64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}
