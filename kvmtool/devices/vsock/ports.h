/* What is left of connections in a checkpoint or a saved VM. Failures return -1 with errno set. */
#pragma once

#include "devices/vsock/stream.h"

/* Replaces the list with the connections that the guest has now. */
int ports_list(struct port_list *list, const struct vsock *vsock);

/* Makes the guest owed a reset for each. stream_advance() must follow. */
int ports_reset(const struct port_list *list, struct vsock *vsock);

void ports_clear(struct port_list *list);

/* Saves the list of connections, or loads one and makes the guest owed its resets. */
void ports_archive(struct vsock *vsock, struct archive *archive);
