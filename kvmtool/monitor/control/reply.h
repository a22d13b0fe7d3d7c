/* Ways to finish a request. Each takes over the JSON that it is given. */
#pragma once

#include <jansson.h>

#include "monitor/control/server.h"

void reply_json(struct monitor *monitor, struct connection *connection, json_t *object);

/* For a socket that is leaving the server. */
void reply_json_now(int socket, json_t *object);

json_t *reply_describe_error(const struct error *error);
