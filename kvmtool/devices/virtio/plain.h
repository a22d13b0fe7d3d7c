/* For a device whose plan is no more than its type. */
#pragma once

#include "devices/virtio/virtio.h"

void virtio_archive_nothing(struct virtio *device, struct archive *archive);

/* Makes the device, of which a VM can have one. */
void virtio_load_sole(struct virtio_bus *bus, const struct virtio_type *type,
                      int (*create)(struct virtio_bus *, struct error *), struct archive *archive);
