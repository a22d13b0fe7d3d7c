/* A card in a saved VM's plan. See docs/internals/saved-state.md for the bytes. */
#pragma once

#include "devices/virtio/virtio.h"

void card_save_plan(struct virtio *device, struct archive *archive);
void card_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive);
void cards_refuse_unused_grants(const struct virtio_bus *bus, const struct grants *grants,
                                struct archive *archive);
