/* The agent's vsock socket. Init holds it open too, so that a call waits while the agent is restarted. */
#pragma once

#include <sys/socket.h>

/* Init names the descriptor in this variable. */
#define LISTENER_VARIABLE "HYPERFORK_LISTENER"

/* Both return a socket that does not block, or -1 with errno set. EAFNOSUPPORT is a kernel with no vsock. */
int listen_at(const void *address, socklen_t size);
int listen_for_host(void);
