/* virtio-net. */
#pragma once

#include "devices/virtio/virtio.h"
#include "protocol/card_spec.h"

/* With no specs there is one user-mode card. With `configure`, the guest is told to set it up. */
int networks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool configure,
                    struct error *error);

struct card;

/* Reads the spec of one more card for `bus`, whose mode must not be none. */
int network_read_next(const struct virtio_bus *bus, const char *text, struct card_spec *spec,
                      struct error *error);

/* Adds it. The guest is told nothing. */
int network_add(struct virtio_bus *bus, const struct card_spec *spec, struct error *error);

/* The first card in that mode, or NULL. */
struct card *network_find(const struct virtio_bus *bus, enum card_mode mode);
