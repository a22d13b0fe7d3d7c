/* Guest RAM. It is mapped privately, so fork(2) shares it copy-on-write. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { RAM_MAX_REGIONS = 2 };

struct ram_config {
	uint64_t size;
	const char *hugetlbfs; /* a mount point to take pages from, or NULL */
	bool huge_pages;       /* otherwise, whether to ask for transparent ones */
};

struct ram_region {
	uint64_t address, size;
	uint8_t *host;
};

struct ram {
	struct ram_region regions[RAM_MAX_REGIONS];
	size_t count;
	bool huge_pages;
};

int ram_create(struct ram *ram, const struct ram_config *config, struct error *error);

/*
 * Moves the contents into a sealed file in memory, and maps that privately in the same place. `held` is set
 * to the bytes that the file takes. After a failure the RAM is lost.
 */
int ram_freeze(const struct ram *ram, uint64_t *held, struct error *error);

/* The only way into guest memory. Returns NULL unless all `size` bytes lie in one region. */
void *ram_at(const struct ram *ram, uint64_t address, uint64_t size);
