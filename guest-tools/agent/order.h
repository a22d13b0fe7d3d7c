/* The records of an AGENT_EXEC or AGENT_SPAWN, and starting what they ask for. A failure ends the worker. */
#pragma once

#include <sys/ioctl.h>

#include "../system/account.h"
#include "command.h"

struct order {
	char **argv; /* the words stay in the request */
	bool has_terminal, detach;
	struct winsize size;
	struct account *account; /* NULL for the agent's own */
};

/* The environment and the folder become the worker's own. `default_user` is the image's, or NULL. */
void order_read(struct order *order, int client, struct frame *request, const char *default_user);

/* The worker adopts the command's orphans. A detached command has no input, and writes to the console. */
void order_start(const struct order *order, int client, struct command *command);

void order_free(struct order *order);
