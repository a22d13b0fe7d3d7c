/* Virtio's registers in a PCI function's BARs. */
#pragma once

#include "devices/virtio/virtio.h"

void transport_init(struct virtio *device, unsigned int slot);

uint64_t transport_read(struct virtio *device, uint64_t offset, unsigned int size);
void transport_write(struct vm *vm, struct virtio *device, uint64_t offset, unsigned int size,
                     uint64_t value);
void transport_notify(struct vm *vm, struct virtio *device, uint64_t queue);

/* The PCI function, and what the driver has set up. A load follows transport_init(). */
void transport_archive(struct virtio *device, struct archive *archive);
