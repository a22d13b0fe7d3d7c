/* One function for each request. They run in a worker, and may reuse `request` as a buffer. */
#pragma once

#include "frame.h"

/* What the agent was started with. */
struct workplace {
	const char *default_user; /* the image's, or NULL */
	const char *journals;     /* the folder for those of spawned processes */
};

void serve_exec(const struct client *client, struct frame *request, const struct workplace *place);

void serve_spawn(int client, struct frame *request, const struct workplace *place);
void serve_processes(int client, const struct workplace *place);
void serve_process(int client, const struct frame *request, const struct workplace *place);

void serve_get(int client, struct frame *request);
void serve_put(const struct client *caller, struct frame *request);

/* AGENT_STAT, AGENT_LIST, AGENT_REMOVE and AGENT_MKDIR. */
void serve_file(int client, struct frame *request);
