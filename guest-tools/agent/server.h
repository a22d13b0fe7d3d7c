/* The agent's main loop. It waits for no one client, and forks only for requests that may take time. */
#pragma once

#include <stdnoreturn.h>

#include "identity.h"
#include "requests.h"

/* Either listener may be -1. Neither may block. */
noreturn void server_run(int vsock_listener, int unix_listener, struct identity *identity,
                         const struct workplace *place);
