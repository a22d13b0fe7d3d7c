/* Asks the host's routing table, which also knows of ranges that are local without being on an interface. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns a netlink socket, or -1 with errno set. */
int routes_open(void);

/* `socket` points to that socket. True for a local or broadcast address, and if the kernel does not say. */
bool routes_lead_to_host(void *socket, uint32_t address);
