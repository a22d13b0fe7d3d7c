/* virtio-blk. */
#pragma once

#include <jansson.h>

#include "devices/virtio/virtio.h"

struct connection;

/* With `as_root`, the kernel is told to boot from the first. */
int disks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool as_root,
                 struct error *error);

/* The control socket's "disk" request. Unless it fails, it sees to it that the request is finished. */
int disk_serve_request(struct vm *vm, struct connection *connection, json_t *request, struct error *error);

/* In the keeper, before it forks the first VM. */
int disks_begin(const struct virtio_bus *bus, struct error *error);

/* In the keeper: lists the descriptors that lock the images which the first VM writes to. */
void disks_keep(const struct virtio_bus *bus, struct fd_list *keep);

/*
 * In the keeper: merges and unlocks each image that nobody reads any more. Returns false while some image
 * is still read. `error` is set if a merge fails, and is left alone otherwise.
 */
bool disks_settle(const struct virtio_bus *bus, struct error *error);
