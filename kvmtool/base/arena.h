/* Heap blocks that can be freed one by one, or all at once by someone who knows nothing of their users. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

/* It starts zeroed, and must not move while it has blocks. */
struct arena {
	LIST_HEAD(, arena_block) blocks;
};

/* Returns zeroed memory, or NULL with errno set. */
void *arena_alloc(struct arena *arena, size_t size);
/* `memory` may be NULL. */
void arena_free(void *memory);
void arena_clear(struct arena *arena);
