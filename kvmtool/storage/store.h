/*
 * One VM's disk, with nothing of KVM or virtio in it. Until a fork the VM writes to its newest layer, or to
 * the image itself. A fork freezes that, and each side's next write makes a new layer. Offsets and sizes are
 * multiples of SECTOR, and within the disk.
 */
#pragma once

#include "base/fd.h"
#include "storage/changes.h"
#include "storage/journal.h"
#include "storage/stack.h"

enum { STORE_MAX_LAYERS = 20 };

enum store_mode { STORE_WRITE, STORE_COW, STORE_READ_ONLY };

/* The copying of `count` adjacent frozen layers into one. */
struct compaction {
	struct layer *merged; /* NULL if none is under way */
	size_t first, count;
	uint64_t at;
};

struct store {
	struct image image;
	struct journal journal; /* only where the writes are to end up in the image */
	char *scratch;          /* the folder for all other layers */
	struct layer *layers[STORE_MAX_LAYERS];
	size_t count;
	bool thawed; /* the newest layer, or the image if there is none, takes writes */
	bool has_forked;
	struct compaction compaction;
	size_t kept;         /* the checkpoint is this many layers, which are never joined to newer ones */
	struct layer *spare; /* emptied by a rewind, for the next write */
	struct changes changes;
};

/*
 * Locks the image, after waiting for or finishing an earlier family's merge. A failure is for the process
 * to end on.
 */
int store_open(struct store *store, const char *path, enum store_mode mode, bool direct, struct error *error);

/* A cow disk over a part of a file, which may be filled at any time before the first read. */
int store_open_part(struct store *store, int fd, uint64_t start, uint64_t size, struct error *error);

/* Makes the journal, if one is needed. It comes last, when there is a process to remove it again. */
int store_begin(struct store *store, struct error *error);

/* The disk as it is now. This is good until the store next changes. */
struct stack store_stack(struct store *store);

/* Copies what `changes` has recorded. */
int store_copy_changes(struct store *store, const struct copy_target *target);

int store_read(struct store *store, struct slice to, uint64_t at);
int store_write(struct store *store, struct slice from, uint64_t at);
int store_erase(struct store *store, uint64_t at, uint64_t size, enum erasure how);
int store_flush(struct store *store);

/* Does the part of the next write or erasure that may wait before it has read its data. */
void store_prepare_write(struct store *store);

/* Whether a flush, or a write or an erasure, may now have to wait until the host's disk has synced. */
bool store_flush_may_wait(const struct store *store);
bool store_write_may_wait(const struct store *store);

/*
 * Has the store let go of `lock` during each such wait, or with NULL no longer. Meanwhile others may read,
 * freeze or fork the store, but not write to it.
 */
void store_set_lock(struct store *store, pthread_mutex_t *lock);

/* Makes no system call. */
void store_freeze(struct store *store);

/* For a store with no journal. Only a rewind that has writes to undo makes a system call. */
void store_checkpoint(struct store *store);
void store_rewind(struct store *store);

/*
 * In a child, after store_freeze(). Forgets the checkpoint, and every descriptor that can write, for the
 * caller to close.
 */
void store_disown(struct store *store);
void store_list_descriptors(const struct store *store, struct fd_list *list);

/* After store_disown(). Closes every layer, to make way for those that store_hand_over() loads. */
void store_drop_layers(struct store *store);

/* After store_freeze(). Saves the layers for a process that has the same image, or loads them there. */
void store_hand_over(struct store *store, struct archive *archive);

/* Flushes, and lets go of the image. */
int store_close(struct store *store);

/*
 * For the process that outlives the family, with a copy of the store as it was begun. The second returns
 * 0 while a VM or an export still reads the image, and 1 once all is merged and unlocked.
 */
void store_keep(struct store *store);
int store_settle(struct store *store, struct error *error);
