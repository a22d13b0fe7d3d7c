/* Takes and puts back a struct card_memory, which starts zeroed. Failures are for lack of memory. */
#pragma once

#include "devices/net/card.h"

/* Replaces what `memory` held. */
int card_remember(const struct card *card, struct card_memory *memory);

/* Leaves the guest owed a reset for each connection that it had. */
int card_recall(struct card *card, const struct card_memory *memory);

void card_memory_clear(struct card_memory *memory);

/* For struct virtio_type. */
void card_drop_state(struct virtio *device);
void card_hand_over(struct virtio *device, struct archive *archive);

/* The same things, for a saved VM. */
extern const struct field card_fields[];
