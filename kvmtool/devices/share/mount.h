/* --mount: a shared folder that the guest's agent mounts at boot. */
#pragma once

#include "devices/virtio/virtio.h"

/* Each spec is HOST:GUEST[:ro|:rw|:overlay]. They come after the other shared folders. */
int mounts_create(struct virtio_bus *bus, const struct texts *specs, struct error *error);

/* A mount's tag is made from its mode and its path in the guest, so it tells which flag a saved one needs. */
bool mount_has_tag(const char *tag);

/* Adds the saved mount that had this tag and this path on the host, from the spec that matches it. */
int mounts_grant(struct virtio_bus *bus, const struct texts *specs, const char *tag, const char *old_path,
                 struct error *error);

/* Fails if a spec has made no device. */
int mounts_check_granted(const struct virtio_bus *bus, const struct texts *specs, struct error *error);
