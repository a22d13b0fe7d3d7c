/* Virtio's registers in a PCI function's BARs. */
#pragma once

#include "devices/virtio/virtio.h"

void transport_init(const struct machine *machine, struct virtio *device);

uint64_t transport_read(struct virtio *device, uint64_t offset, unsigned int size);
void transport_write(struct machine *machine, struct virtio *device, uint64_t offset, unsigned int size,
                     uint64_t value);
void transport_notify(struct machine *machine, struct virtio *device, uint64_t queue);
