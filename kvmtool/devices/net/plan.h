/* A card in a saved VM's plan. See docs/saved-state.md for the bytes. */
#pragma once

#include "devices/virtio/virtio.h"

void card_save_plan(struct virtio *device, struct archive *archive);
void card_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive);

/* Returns the flag for the card with this number, counted from 0, or NULL. `mode=none` is for no card. */
const char *card_grant(const struct grants *grants, size_t number);
