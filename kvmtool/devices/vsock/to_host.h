/* Bytes for a connection's Unix socket. Those that a program no longer takes are dropped. */
#pragma once

#include "devices/vsock/stream.h"

/* Keeps what the socket has no room for. Returns false if the guest is past its credit or memory is short. */
bool to_host_send(struct stream *stream, struct buffers *payload);

/* Sends what was kept, and passes on the guest's shutdown when its time has come. */
void to_host_flush(struct stream *stream);

void to_host_drop_backlog(struct stream *stream);
