/* A shared folder: 9P2000.L over virtio. */
#pragma once

#include "devices/virtio/virtio.h"

int share_create(struct virtio_bus *bus, const char *spec, struct error *error);
