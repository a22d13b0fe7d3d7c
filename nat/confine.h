/* lkvm-nat parses the guest's packets, so it confines itself before it reads one. */
#pragma once

#include <stdbool.h>

/* Afterwards it can open IPv4 sockets, and no file but the host's resolv.conf. Exits on a failure. */
void confine_nat(void);

/* Landlock's rule is for the file that was there, so one that has replaced it takes a new NAT. */
bool resolver_is_readable(void);
