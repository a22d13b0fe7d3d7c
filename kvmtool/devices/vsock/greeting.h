/* The lines with which a client on the host starts a connection: "CONNECT PORT", answered by "OK PORT". */
#pragma once

#include "devices/vsock/stream.h"

/* Reads no further than the line's end. Once it is whole, the connection is calling the guest, or closed. */
void greeting_read(struct machine *machine, struct stream *stream);

/* Returns false if the client has gone. */
bool greeting_answer(const struct stream *stream);
