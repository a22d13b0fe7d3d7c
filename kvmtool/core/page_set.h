/* A set of RAM's pages. Each operation's time depends on how many it holds, not on the size of RAM. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct page_set {
	uint64_t *bits;
	uint32_t *pages;
	size_t count;
};

static inline size_t bitmap_bytes(size_t bits)
{
	return (bits + 63) / 64 * sizeof(uint64_t);
}

static inline bool bit_is_set(const uint64_t *bits, size_t index)
{
	return bits[index / 64] >> index % 64 & 1;
}

static inline void bit_set(uint64_t *bits, size_t index)
{
	bits[index / 64] |= UINT64_C(1) << index % 64;
}

static inline void page_set_add(struct page_set *set, uint32_t page)
{
	if (bit_is_set(set->bits, page))
		return;
	bit_set(set->bits, page);
	set->pages[set->count++] = page;
}

static inline void page_set_clear(struct page_set *set)
{
	while (set->count)
		set->bits[set->pages[--set->count] / 64] = 0;
}
