/* A shared folder: 9P2000.L over virtio. */
#pragma once

#include "devices/virtio/virtio.h"

enum { SHARE_TAG_MAX = 32 };

/* `spec` is DIR[,TAG][,ro]. */
int share_create(struct virtio_bus *bus, const char *spec, struct error *error);

int share_add(struct virtio_bus *bus, const char *path, const char *tag, bool read_only, struct error *error);

bool share_has_tag(const struct virtio_bus *bus, const char *tag);

/* For a VM that is to run as another user than the one who made its shares. */
void shares_set_user(const struct virtio_bus *bus, uid_t user, gid_t group);

extern const struct virtio_type share_type;
