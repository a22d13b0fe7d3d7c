/* A guest's memory statistics, by virtio's tag: their keys in a reply, and their labels for `lkvm stat`. */
#pragma once

static const struct {
	const char *key, *label;
} statistics[] = {
	{ "swapped_in", "Bytes swapped in" },
	{ "swapped_out", "Bytes swapped out" },
	{ "major_faults", "Major page faults" },
	{ "minor_faults", "Minor page faults" },
	{ "free", "Bytes free" },
	{ "total", "Bytes in all" },
	{ "available", "Bytes available" },
	{ "caches", "Bytes in caches" },
	{ "huge_page_allocations", "Huge page allocations" },
	{ "huge_page_failures", "Huge page failures" },
};
