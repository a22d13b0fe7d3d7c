/*
 * Inside the keeper: the host ports that clients have let VMs listen on. On a monitor's word alone the keeper
 * binds only a port that the kernel picks, or a guest that had taken one over could pose as a host's service.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each is used at once, so the oldest can make way. */
enum { PORT_PERMITS_MAX = 256 };

/* It starts zeroed. */
struct port_permits {
	struct port_permit {
		uint32_t serial;
		uint16_t port; /* 0 once it is used */
	} items[PORT_PERMITS_MAX];
	uint32_t given;
};

void port_permits_give(struct port_permits *permits, uint32_t serial, uint16_t port);

/* Uses one up, or returns false. `port` is not 0. */
bool port_permits_take(struct port_permits *permits, uint32_t serial, uint16_t port);
