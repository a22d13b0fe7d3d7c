/* What a VM shows of its network, in its record and in the reply to a fork. It must stay under 480 bytes. */
#pragma once

#include <jansson.h>
#include <stdint.h>

struct network_status {
	uint8_t cards;
};

struct network_summary {
	char text[512];
};

void network_status_describe(const struct network_status *status, json_t *object);

/* For the end of a line of `list`: empty, or a space and the forwarded ports and taps. */
struct network_summary network_status_summary(const struct network_status *status);
