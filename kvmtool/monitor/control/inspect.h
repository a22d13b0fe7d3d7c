/* The balloon, stat and debug requests. The JSON ones are finished unless they fail; kvmtool's always are. */
#pragma once

#include <jansson.h>

#include "monitor/control/server.h"

int inspect_balloon(struct monitor *monitor, struct connection *connection, json_t *request,
                    struct error *error);
int inspect_stat(struct monitor *monitor, struct connection *connection, json_t *request,
                 struct error *error);
int inspect_debug(struct monitor *monitor, struct connection *connection, json_t *request,
                  struct error *error);

void inspect_classic_balloon(struct monitor *monitor, struct connection *connection, const char *payload,
                             size_t size);
void inspect_classic_stat(struct monitor *monitor, struct connection *connection);
void inspect_classic_debug(struct monitor *monitor, struct connection *connection, const char *payload,
                           size_t size);
