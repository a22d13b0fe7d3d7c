/* A shared folder: 9P2000.L over virtio. */
#pragma once

#include "devices/virtio/virtio.h"

/* `spec` is DIR[,TAG][,ro]. */
int share_create(struct virtio_bus *bus, const char *spec, struct error *error);

int share_add(struct virtio_bus *bus, const char *path, const char *tag, bool read_only, struct error *error);
