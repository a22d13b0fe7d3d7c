/* What the host kernel says of this process's pages. */
#pragma once

#include <stdint.h>
#include <unistd.h>

#include "base/util.h"

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)
#define PAGEMAP_EXCLUSIVE (UINT64_C(1) << 56)

/* Whether no file and no other process has the page. */
static inline bool pagemap_is_exclusive(uint64_t entry)
{
	return (entry & (PAGEMAP_EXCLUSIVE | PAGEMAP_FILE)) == PAGEMAP_EXCLUSIVE;
}

/* Whether the page is no longer that of the file that is mapped there. */
static inline bool pagemap_is_private(uint64_t entry)
{
	return entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED) && !(entry & PAGEMAP_FILE);
}

/* Returns how many entries it read, which is 0 on a failure. */
static inline size_t pagemap_read(int pagemap, const void *start, uint64_t *entries, size_t count)
{
	ssize_t size = pread(pagemap, entries, count * sizeof(*entries),
	                     (off_t)((uintptr_t)start / host_page() * sizeof(*entries)));

	return size < 0 ? 0 : size / sizeof(*entries);
}
