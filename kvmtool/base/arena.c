#include "base/arena.h"

#include <stdlib.h>

#include "base/util.h"

struct arena_block {
	LIST_ENTRY(arena_block) link;
	max_align_t memory[];
};

void *arena_alloc(struct arena *arena, size_t size)
{
	struct arena_block *block = calloc(1, sizeof(*block) + size);

	if (!block)
		return NULL;
	LIST_INSERT_HEAD(&arena->blocks, block, link);
	return block->memory;
}

void arena_free(void *memory)
{
	struct arena_block *block;

	if (!memory)
		return;
	block = container_of(memory, struct arena_block, memory);
	LIST_REMOVE(block, link);
	free(block);
}

void arena_clear(struct arena *arena)
{
	for (struct arena_block *block = LIST_FIRST(&arena->blocks), *next; block; block = next) {
		next = LIST_NEXT(block, link);
		free(block);
	}
	LIST_INIT(&arena->blocks);
}
