/* The "disk" request, which hands a client the files that a disk is made of. */
#pragma once

#include <jansson.h>

#include "monitor/control/server.h"

/* Unless it fails, it answers the request and ends the connection. */
int disk_serve_request(struct monitor *monitor, struct connection *connection, json_t *request,
                       struct error *error);
