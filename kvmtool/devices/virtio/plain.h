/* Operations of struct virtio_type for a device that has little or nothing to do. */
#pragma once

#include "devices/virtio/virtio.h"

void virtio_do_nothing(struct machine *machine, struct virtio *device);
int virtio_quiesce_nothing(struct machine *machine, struct virtio *device, struct error *error);
void virtio_inherit_nothing(struct virtio *device, struct fd_list *keep);
int virtio_attach_nothing(struct machine *machine, struct virtio *device, enum attach_reason reason,
                          struct error *error);
void virtio_need_nothing(struct virtio *device, struct host_needs *needs);
void virtio_refuse_nothing(const struct virtio_bus *bus, const struct grants *grants,
                           struct archive *archive);
void virtio_archive_nothing(struct virtio *device, struct archive *archive);
void virtio_drop_nothing(struct virtio *device);

/* The `hand_over` for a device whose saved fields are all that a clone needs. */
void virtio_hand_over_fields(struct virtio *device, struct archive *archive);

/* The `load_plan` for a plan that is no more than a type. Makes the device, of which a VM can have one. */
void virtio_load_sole(struct virtio_bus *bus, const struct virtio_type *type,
                      int (*create)(struct virtio_bus *, struct error *), struct archive *archive);
