/* What a VM shows of its network, in its record and in the reply to a fork. It must stay under 480 bytes. */
#pragma once

#include <stdint.h>

enum { NETWORK_MAX_CARDS = 8, NETWORK_MAX_FORWARDS = 64 };

struct forward {
	uint16_t host_port, guest_port;
};

struct tap_status {
	char name[16];
	uint8_t mac[6]; /* as seen on the wire */
};

struct network_status {
	uint8_t tap_count, forward_count;
	struct tap_status taps[NETWORK_MAX_CARDS];
	struct forward forwards[NETWORK_MAX_FORWARDS];
};
