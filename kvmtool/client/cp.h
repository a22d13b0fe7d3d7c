/* A file or a tree, as the entries that an agent sends and takes. */
#pragma once

#include <stdbool.h>

#include "client/guest.h"

enum { CP_OWNER_MAX = 512 };

/* A whole copy, into a guest or out of it. Both paths are under PATH_MAX, and `owner` may be NULL. */
int cp_in(struct guest *guest, const char *from, const char *to, const char *owner, struct error *error);
int cp_out(struct guest *guest, const char *from, const char *to, struct error *error);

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
