/* A pooled clone's own side: it builds its VM, and waits to be asked for. */
#pragma once

struct monitor;

/* Called right after fork(2), with the socket to the pool. Returns as a running clone, or exits. */
void standby_wait(struct monitor *monitor, int socket, int working_set_report);
