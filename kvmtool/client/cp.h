/* A file or a tree, as the entries that an agent sends and takes. */
#pragma once

#include <stdbool.h>

#include "client/agent.h"

/* The only bits of a mode that are copied, either way. */
enum { COPIED_PERMISSIONS = 0777 };

/* Sends `path` for an AGENT_PUT, and waits for the agent to have it all. */
int cp_send(const struct agent *agent, const char *path, struct error *error);

/* Where the top entry goes: `name` in `folder`, or with an empty name the folder itself. */
struct destination {
	int folder;
	const char *name;
	const char *shown; /* that place, for messages */
	bool needs_folder;
};

/* Takes the answer to an AGENT_GET. Whatever that holds, nothing but the destination changes. */
int cp_receive(const struct agent *agent, const struct destination *destination, struct error *error);
