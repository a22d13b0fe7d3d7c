/*
 * A layer: the sectors that one VM wrote between two forks, in a sparse file with a bit for each. The map
 * is in the file and always up to date there, so a layer is frozen just by writing to it no more. See
 * docs/internals/formats.md for the format. Offsets and sizes are in bytes, and are multiples of SECTOR.
 */
#pragma once

#include "base/archive.h"
#include "base/io.h"

enum { MAP_PAGE = 4096, MAP_PAGE_SECTORS = MAP_PAGE * 8 };

/*
 * The live map may reach the host's disk before the sectors do. So a layer that has to survive a crash has
 * a second one, which marks only what had been synced by then.
 */
enum layer_map { MAP_LIVE, MAP_COMMITTED };

struct layer {
	int reader;
	int writer; /* -1 in all but the VM that made it */
	uint64_t disk_size, data_at;
	enum layer_map map;

	/* A bit for each page of the map. The second is NULL unless the layer is durable. */
	uint8_t *used, *uncommitted;
	bool unsynced;
	bool in_memory; /* since its folder is gone */
	uint64_t wear;  /* at least the space that writes have taken, in all its lives */

	/* The journal's */
	uint64_t number;
	bool published;

	uint64_t cached_page;
	uint64_t cache[MAP_PAGE / sizeof(uint64_t)];
};

/* These take over the descriptors, even when they fail. The first is for an empty file. */
struct layer *layer_create(int reader, int writer, uint64_t disk_size, bool durable);

/* Fails with EBADMSG if the file is not a layer of this version for a disk of this size. */
struct layer *layer_load(int reader, uint64_t disk_size, enum layer_map map);

/* Makes a layer in a file without a name, which goes when its last user does. */
struct layer *layer_create_unnamed(const char *folder, uint64_t disk_size);

/* Whether the file begins as a layer does. */
bool layer_is_file(int fd);

void layer_free(struct layer *layer);

/* Passes a frozen layer to another process. A load sets `*layer`, to NULL if it fails. */
void layer_hand_over(struct layer **layer, uint64_t disk_size, struct archive *archive);

/* Roughly the bytes that copying it would move. */
uint64_t layer_weight(const struct layer *layer);

/* Returns 1 if the layer holds the sector at `at`, or 0, and cuts `*size` to a run for which that is so. */
int layer_holds(struct layer *layer, uint64_t at, uint64_t *size);

int layer_write(struct layer *layer, struct slice from, uint64_t at);
int layer_erase(struct layer *layer, uint64_t at, uint64_t size, enum erasure how);

/* Makes it hold nothing, but frees no space. It must not be durable, and nobody else may have had it. */
int layer_clear(struct layer *layer);

/* Makes all that a durable layer holds survive a crash of the host. `lock` is for io_sync(). */
int layer_commit(struct layer *layer, pthread_mutex_t *lock);
