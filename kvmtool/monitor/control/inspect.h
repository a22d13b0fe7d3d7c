/*
 * The balloon, stat and debug requests. Each finishes its request as monitor/control/server.h describes,
 * except that a JSON one that fails leaves that to the caller. The `classic` ones are kvmtool's messages.
 */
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
