/* What each control message does. Both functions see to it that the request is finished. */
#pragma once

#include "monitor/control/server.h"

void request_serve(struct monitor *monitor, struct connection *connection,
                   const struct message_header *header, const char *payload);
