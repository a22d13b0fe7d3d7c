/* virtio-rng: the host's random bytes, drawn as the guest asks. */
#pragma once

#include "devices/virtio/virtio.h"

int rng_create(struct virtio_bus *bus, struct error *error);

extern const struct virtio_type rng_type;
