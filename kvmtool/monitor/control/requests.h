/* What each control message does. The request is always finished, at once or later. */
#pragma once

#include "monitor/control/server.h"

void request_serve(struct monitor *monitor, struct connection *connection,
                   const struct message_header *header, const char *payload);
