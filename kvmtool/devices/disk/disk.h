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
