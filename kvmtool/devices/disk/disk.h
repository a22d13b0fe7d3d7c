/* Makes a VM's disks from the values of -d. */
#pragma once

#include "devices/virtio/virtio.h"

/* With `as_root`, the kernel is told to boot from the first. */
int disks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool as_root,
                 struct error *error);
