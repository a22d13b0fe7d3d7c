#include "storage/changes.h"

#include <stdlib.h>

#include "base/util.h"

/* The map is at most 1 MiB. */
enum { LEAST_PIECE = 4096, MOST_PIECES = 8 << 20, WORD_BITS = 64 };

int changes_start(struct changes *changes, uint64_t disk_size)
{
	uint64_t piece = roundup(howmany(disk_size, MOST_PIECES), LEAST_PIECE);
	uint64_t *map = calloc(howmany(disk_size, piece * WORD_BITS), sizeof(*map));

	if (!map)
		return -1;
	free(changes->map);
	*changes = (struct changes){ map, disk_size, piece };
	return 0;
}

void changes_stop(struct changes *changes)
{
	free(changes->map);
	changes->map = NULL;
}

void changes_add(struct changes *changes, uint64_t at, uint64_t size)
{
	if (!changes->map || !size)
		return;
	for (uint64_t bit = at / changes->piece; bit * changes->piece < at + size; bit++)
		changes->map[bit / WORD_BITS] |= UINT64_C(1) << bit % WORD_BITS;
}

void changes_add_layer(struct changes *changes, struct layer *layer)
{
	for (uint64_t at = 0, size; changes->map && at < changes->disk_size; at += size) {
		size = changes->disk_size - at;
		if (layer_holds(layer, at, &size) != 0)
			changes_add(changes, at, size);
	}
}

/* Returns where the first piece from `at` on that is `changed` starts, or the end of the disk. */
static uint64_t find(const struct changes *changes, uint64_t at, bool changed)
{
	for (uint64_t bit = howmany(at, changes->piece); bit * changes->piece < changes->disk_size;
	     bit += WORD_BITS - bit % WORD_BITS) {
		uint64_t word = changes->map[bit / WORD_BITS];
		uint64_t found = (changed ? word : ~word) >> bit % WORD_BITS;

		if (found)
			return MIN((bit + __builtin_ctzll(found)) * changes->piece, changes->disk_size);
	}
	return changes->disk_size;
}

uint64_t changes_next(const struct changes *changes, uint64_t *at)
{
	*at = find(changes, *at, true);
	return find(changes, *at, false) - *at;
}
