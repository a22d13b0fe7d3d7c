/* The agent's main loop. It waits for no one client, and forks only for requests that may take time. */
#pragma once

#include <stdnoreturn.h>

#include "identity.h"

/* Either listener may be -1. Neither may block. Commands run as `default_user`, unless that is NULL. */
noreturn void server_run(int vsock_listener, int unix_listener, struct identity *identity,
                         const char *default_user);
