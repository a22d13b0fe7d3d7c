/* The virtio-blk device over a store. */
#pragma once

#include <linux/virtio_blk.h>

#include "devices/virtio/virtio.h"
#include "storage/store.h"

struct block {
	struct virtio virtio;
	struct virtio_blk_config config;
	unsigned int index;
	bool booted, has_told_of_memory;
	int last_error; /* each cause is logged only once in a row */
	struct store store;
};

extern const struct virtio_type block_type;

/* Adds a disk, whose store the caller opens. */
struct block *block_create(struct virtio_bus *bus, struct error *error);

/* Sets what the guest sees, once the store is open. */
void block_describe(struct block *block, bool read_only);

/* Returns NULL if there are not so many. */
struct block *block_find(const struct virtio_bus *bus, size_t index);
bool block_is_read_only(const struct block *block);
