/* virtio-net. */
#pragma once

#include "devices/virtio/virtio.h"

/* With no specs there is one user-mode card. With `configure`, the guest is told to set it up. */
int networks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool configure,
                    struct error *error);
