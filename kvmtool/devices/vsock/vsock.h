/* virtio-vsock, joined to Unix sockets on the host. See docs/reference/vsock.md. */
#pragma once

#include "devices/virtio/virtio.h"

int vsock_create(struct virtio_bus *bus, uint32_t cid, struct error *error);

extern const struct virtio_type vsock_type;
