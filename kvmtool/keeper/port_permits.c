#include "keeper/port_permits.h"

void port_permits_give(struct port_permits *permits, uint32_t serial, uint16_t port)
{
	permits->items[permits->given++ % PORT_PERMITS_MAX] = (struct port_permit){ serial, port };
}

bool port_permits_take(struct port_permits *permits, uint32_t serial, uint16_t port)
{
	for (struct port_permit *one = permits->items; one < permits->items + PORT_PERMITS_MAX; one++) {
		if (one->serial == serial && one->port == port) {
			one->port = 0;
			return true;
		}
	}
	return false;
}
