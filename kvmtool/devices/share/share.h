/* A shared folder: 9P2000.L over virtio. */
#pragma once

#include "devices/virtio/virtio.h"

enum { SHARE_TAG_MAX = 32 };

struct session;

/* `spec` is DIR[,TAG][,ro]. */
int share_create(struct virtio_bus *bus, const char *spec, struct error *error);

/* Returns that of the share with the given number, counted from 0, or NULL. */
const struct session *share_session(const struct virtio_bus *bus, size_t number);

int share_add(struct virtio_bus *bus, const char *path, const char *tag, bool read_only, struct error *error);

bool share_has_tag(const struct virtio_bus *bus, const char *tag);

/* How many there are that --mount did not make. */
size_t share_count_unmounted(const struct virtio_bus *bus);

extern const struct virtio_type share_type;
