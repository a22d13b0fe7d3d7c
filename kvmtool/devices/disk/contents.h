/* The contents of a VM's writable disks, for saving and migrating. Disks are numbered as -d gave them. */
#pragma once

#include "devices/virtio/virtio.h"

/* Gives 0 for a disk that is read-only or absent. */
void disks_writable_sizes(const struct virtio_bus *bus, uint64_t sizes[DISKS_MAX]);

/* `bytes` is NULL for zeroes. Offsets ascend within a disk, and they and sizes are multiples of 512. */
typedef int disk_sink(void *context, size_t disk, uint64_t at, const void *bytes, size_t size,
                      struct error *error);

/* These two are for a frozen copy or a VM whose lock is held throughout. The first may leave out zeroes. */
int disks_copy_all(const struct virtio_bus *bus, disk_sink *sink, void *context, struct error *error);

/* Gives all that was written, erased or rewound since the last disks_note_changes(). */
int disks_copy_changes(const struct virtio_bus *bus, disk_sink *sink, void *context, struct error *error);

/*
 * Starts to record changes, or starts again with none. A frozen copy keeps the record as it was at its fork,
 * so the guest must not run between that fork and this call.
 */
int disks_note_changes(const struct virtio_bus *bus, struct error *error);
void disks_stop_noting(const struct virtio_bus *bus);
