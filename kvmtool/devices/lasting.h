/* Whether a guest has anything to lose by ending with writes still in its cache. */
#pragma once

#include "devices/virtio/virtio.h"

/*
 * True with a writable shared folder, or with a disk whose image takes this process's writes. A keeper has
 * the first VM's disks, so it leaves `with_disks` off to ask about a clone.
 */
bool devices_keep_writes(const struct virtio_bus *bus, bool with_disks);
