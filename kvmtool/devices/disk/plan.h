/* A disk in a saved VM's plan. See docs/saved-state.md for the bytes. */
#pragma once

#include "devices/virtio/virtio.h"

void disk_save_plan(struct virtio *device, struct archive *archive);
void disk_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive);

/* How many of `grants->disks` a loaded plan can have used. */
size_t disks_count_read_only(const struct virtio_bus *bus);
