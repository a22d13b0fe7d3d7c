/* What the scenarios of the model share. */
#pragma once

#include <stdnoreturn.h>

#include "storage/store.h"

/* Changes cluster round the ends of the disk and of the first page of a layer's map. */
enum { SECTORS = MAP_PAGE_SECTORS + 3001, HOT = 3000, MOST = 1200, WORDS = SECTOR / 4 };

struct change {
	uint32_t first, count, tag;
};

extern const char *path;
extern struct store store;
extern uint32_t model[SECTORS];

uint32_t below(uint32_t limit);
uint32_t word_of(uint32_t tag, uint32_t sector, size_t word);
void open_store(enum store_mode mode);
struct change pick(uint32_t most);
void apply(struct change change);
void check(uint32_t first, uint32_t count);

/* One write, erasure, read or flush. */
void act(void);
bool fork_store(void);

/* Waits for the children, and checks the whole disk. */
noreturn void leave(void);

noreturn void rewind_at_random(bool in_part);
noreturn void rewind_when_crowded(void);
noreturn void rewind_in_a_loop(void);
