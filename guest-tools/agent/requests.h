/* One function for each request. All but hand_over() run in a worker, and may reuse `request` as a buffer. */
#pragma once

#include "frame.h"

/* `default_user` is the image's, or NULL. */
void serve_exec(const struct client *client, struct frame *request, const char *default_user);

void serve_get(int client, struct frame *request);
void serve_put(const struct client *caller, struct frame *request);

/* Returns false, having done nothing, if it would have to wait for the program and may not. */
bool hand_over(int client, const char *path, size_t size, bool may_wait);
