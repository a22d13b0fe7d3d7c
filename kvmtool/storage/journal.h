/*
 * The journal: a folder that keeps the first VM's layers until they can be merged into the image. What it
 * holds counts only while it has a stamp, so one unlink ends a merge. See docs/internals/formats.md for the
 * format.
 */
#pragma once

#include "storage/image.h"
#include "storage/layer.h"

/* What follows an image's name in that of its journal's folder. */
#define JOURNAL_SUFFIX ".lkvm-journal"

struct journal {
	int folder; /* locked; -1 if this process has no journal */
	char *path;
	uint64_t next_number;
	bool stamped, unsynced;
	pthread_mutex_t *lock; /* see store_set_lock() */
};

/* Whether an earlier family has left a journal that the caller must, or can, deal with. */
bool journal_is_left_over(const struct image *image);

/* All that follow need the image locked for writing. The error's code is EBUSY for a journal in use. */
int journal_recover(const struct image *image, struct error *error);
int journal_create(struct journal *journal, const struct image *image, struct error *error);

struct layer *journal_add_layer(struct journal *journal, uint64_t disk_size);

/* Commits the layer, and sees that recovery will find it. The image must not be written to from now on. */
int journal_commit(struct journal *journal, const struct image *image, struct layer *layer);

/* Commits a new layer that holds all that some adjacent old ones do, and removes their files. */
int journal_replace(struct journal *journal, const struct image *image, struct layer *merged,
                    struct layer *const *old, size_t count);

void journal_remove_layer(const struct journal *journal, const struct layer *layer);

/* Merges the journal into the image and deletes it. After a failure it is left for the next use. */
int journal_finish(struct journal *journal, const struct image *image, struct error *error);
