/*
 * A guest's address space and its page tables. Address N is byte N of one host mapping. The tables lie past
 * the last address, where nothing in the guest can reach them, so their dirty bits can be trusted: they say
 * which pages a reset must copy back. The host sets the same bits when it writes.
 *
 * A page that is not mapped holds zeroes. Ranges to map, unmap or ask about are whole pages below `end`.
 */
#pragma once

#include <sys/types.h>

#include "core/ram.h"

/* Where the memory lies for KVM, clear of the pages that it keeps below 4 GiB. */
#define SPACE_PHYSICAL (UINT64_C(1) << 32)

#define PAGE_DOWN(address) ((address) & ~(GUEST_PAGE - 1))
#define PAGE_UP(address) PAGE_DOWN((address) + GUEST_PAGE - 1)

enum { SPACE_LEVELS = 4 };

struct address_space {
	uint8_t *host;
	uint64_t end;                  /* of the program's addresses, and the start of the supervisor's */
	uint64_t levels[SPACE_LEVELS]; /* where the entries of each level begin, from the pages' own up */
	uint64_t size;                 /* of all that */
	bool needs_flush;              /* the CPU may remember an entry that has changed */
	uint64_t private_pages; /* those that resets have copied, which the snapshot no longer shares */
};

/* Makes an empty one, with `supervisor` bytes after `end`. */
int space_create(struct address_space *space, uint64_t end, uint64_t supervisor, struct error *error);
void space_destroy(struct address_space *space);

/* The value for CR3. */
uint64_t space_root(const struct address_space *space);

/* These two map pages, or change the protection of mapped ones. It is given as mmap(2) takes it. */
void space_map(struct address_space *space, uint64_t address, uint64_t size, int protection);
void space_map_supervisor(struct address_space *space, uint64_t address, int protection);
void space_unmap(struct address_space *space, uint64_t address, uint64_t size);
/* Until they are unmapped, these pages stand for a file's, or for shared ones, and not for plain memory. */
void space_mark_backed(struct address_space *space, uint64_t address, uint64_t size);
bool space_has_backed(const struct address_space *space, uint64_t address, uint64_t size);
/* Fills mapped pages with zeroes. */
void space_clear(struct address_space *space, uint64_t address, uint64_t size);

/* A page's protection, or -1 if it is not mapped. */
int space_protection(const struct address_space *space, uint64_t address);

/* The only ways into the program's memory. Each returns NULL unless the program could do the same. */
const void *space_read(const struct address_space *space, uint64_t address, uint64_t size);
void *space_write(struct address_space *space, uint64_t address, uint64_t size);
/* Also NULL if there is no NUL within `limit` bytes. */
const char *space_string(const struct address_space *space, uint64_t address, size_t limit);

/* Writes all that is not zero into `file`, at the same offsets, and counts every page as clean. */
int space_save(struct address_space *space, int file);

/*
 * Undoes all changes since then, given that file's contents. Returns false, perhaps half way, if the space
 * is better replaced: it has over `most_private` private pages, or its dirty bits do not work.
 */
bool space_reset(struct address_space *space, const uint8_t *saved, uint64_t most_private);
