/* Packets for the guest's receive queue. */
#pragma once

#include "devices/vsock/stream.h"

/* Whether the guest would take bytes from the host's socket now. */
bool to_guest_has_room(const struct stream *stream);

/* Sends what is due, up to one batch of data. Returns false if the guest ran out of buffers first. */
bool to_guest_send(struct machine *machine, struct stream *stream);
