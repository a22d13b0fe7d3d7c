/* Which parts of a disk have changed since some moment, in pieces of 4 KiB or more. */
#pragma once

#include "storage/layer.h"

/* A zeroed one records nothing. */
struct changes {
	uint64_t *map;
	uint64_t disk_size, piece;
};

/* Starts to record, or starts again with none. */
int changes_start(struct changes *changes, uint64_t disk_size);
void changes_stop(struct changes *changes);

void changes_add(struct changes *changes, uint64_t at, uint64_t size);

/* Adds what the layer holds, or might hold if it cannot be read. */
void changes_add_layer(struct changes *changes, struct layer *layer);

/* Moves `*at`, which is 0 or the end of a run, to the next run of changes. Returns its size, or 0. */
uint64_t changes_next(const struct changes *changes, uint64_t *at);
