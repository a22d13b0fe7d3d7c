/* Every type of virtio device, and the making of a VM's devices from its flags or from its saved plan. */
#pragma once

#include "devices/virtio/virtio.h"

/* In the order in which `run` puts them on the bus. It ends with NULL. */
extern const struct virtio_type *const virtio_types[];

int devices_create(struct virtio_bus *bus, const struct device_options *options, struct error *error);

/* None of this needs KVM. See docs/internals/saved-state.md for the bytes. */
void devices_save_plan(const struct virtio_bus *bus, struct archive *archive);
/* Adds the devices to an empty bus. A grant that none of them takes is refused. */
void devices_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive);
