/* Guest RAM. It is mapped privately, so fork(2) shares it copy-on-write. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "core/page_set.h"

/* The unit in which guest addresses are counted and saved. No host has smaller pages; see host_page(). */
#define GUEST_PAGE UINT64_C(4096)
#define HUGE_PAGE_SIZE (UINT64_C(2) << 20)
#define ADVICE_COLLAPSE 25 /* MADV_COLLAPSE, from Linux 6.1 */

enum { RAM_MAX_REGIONS = 2 };

struct ram_config {
	uint64_t size;
	uint64_t hole_start, hole_end; /* addresses that RAM leaves to devices; both 0 for none */
	const char *hugetlbfs;         /* a mount point to take pages from, or NULL */
	bool huge_pages;               /* otherwise, whether to ask for transparent ones */
};

struct ram_region {
	uint64_t address, size;
	uint8_t *host;
};

struct ram {
	struct ram_region regions[RAM_MAX_REGIONS];
	size_t count;
	bool huge_pages;
	bool hugetlbfs; /* a fork's child then loses any page that its parent has no spare one to copy to */
	bool *holes;    /* if it maps a template's file: for each huge page, whether the file lacks it */

	/* The saved file that it maps, if any; see monitor/ram_file.h */
	struct {
		bool is_open, has_holes_in_memory;
		int fd;
		uint64_t start;
		int64_t next_check;
	} file;

	/* Written pages, for core/dirty.h. Each is kept up only while its bitmap is allocated. */
	struct page_set touched;
	uint64_t *watched;
};

/* The address just past the last byte of such a RAM. */
uint64_t ram_config_end(const struct ram_config *config);

int ram_create(struct ram *ram, const struct ram_config *config, struct error *error);
void ram_destroy(struct ram *ram);

/* Maps new memory that starts on a huge page. */
int ram_map_anonymous(const struct ram_config *config, uint8_t **host, struct error *error);

/* Whether a first write to a block may take a whole huge page, in RAM that was made with them. */
void ram_allow_huge_pages(const struct ram *ram, bool allow);

/* Maps zeroes that take room only once written, and that a child does not inherit. NULL on a failure. */
void *ram_map_scratch(size_t size);

/* The regions lie end to end in the host's memory, and host pages are counted there. */
void ram_note_written(struct ram *ram, uint32_t page);

/* The guest's address of the byte that lies `offset` into the host's memory. */
uint64_t ram_address(const struct ram *ram, uint64_t offset);

uint64_t ram_size(const struct ram *ram);

/* The only ways into guest memory. Each returns NULL unless all `size` bytes lie in one region. */
void *ram_at(const struct ram *ram, uint64_t address, uint64_t size);

/* For bytes that the host is about to change or discard, once the guest has run. KVM does not log those. */
void *ram_to_write(struct ram *ram, uint64_t address, uint64_t size);
