/* The devices' share of a saved VM. None of this needs KVM. See docs/saved-state.md for the bytes. */
#pragma once

#include "devices/virtio/virtio.h"

void devices_save_plan(const struct virtio_bus *bus, struct archive *archive);

/* Adds the devices to an empty bus. A grant that none of them takes is refused. */
void devices_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive);

/* Saves or loads their state. A load leaves the operator's choices in `state` as they are. */
void devices_archive(struct device_state *state, const struct virtio_bus *bus, struct archive *archive);
