/* The requests that change a live VM's settings. Each has replied unless it fails. */
#pragma once

#include <jansson.h>

#include "monitor/control/server.h"

int adjust_forward(struct monitor *monitor, struct connection *connection, json_t *request,
                   struct error *error);
int adjust_timeout(struct monitor *monitor, struct connection *connection, json_t *request,
                   struct error *error);
