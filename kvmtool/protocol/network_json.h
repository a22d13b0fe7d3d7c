/* A VM's forwarded ports and taps, as JSON and as text. */
#pragma once

#include <jansson.h>

#include "protocol/network_status.h"

struct network_summary {
	char text[1024];
};

/* Adds "forwards" and "taps", each only if there are some. `status` may hold any bytes. */
void network_status_describe(const struct network_status *status, json_t *object);

/* For the end of a line of `list`: empty, or a space and the forwarded ports and taps. */
struct network_summary network_status_summary(const struct network_status *status);
