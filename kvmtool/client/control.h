/* The client's side of the control socket. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "family/home.h"
#include "protocol/control.h"

/* PATIENCE_MS is how long a VM may take over a message that needs no work. */
enum { PATIENCE_MS = 30000, CLIENT_WAIT_FOR_EVER = -1 };

struct client {
	int fd;
	int timeout_ms; /* for each step */
	const char *name;
};

/* Calls `visit` with each name that has a socket, in natural order. */
int client_scan(int home, void (*visit)(const char *name, void *context), void *context, struct error *error);

/*
 * In all of these, the error's code is ENOENT if no live VM has the name or it ends before it answers, and
 * ETIMEDOUT if it does not answer in time.
 */

/* Deletes a socket that nothing listens on. */
int client_open(struct client *client, int home, const char *name, int timeout_ms, struct error *error);
void client_close(struct client *client);

/* Sends one of kvmtool's messages that has no payload, and for the second reads its 32-bit reply. */
int client_tell(const struct client *client, enum message_type type, struct error *error);
int client_ask(const struct client *client, enum message_type type, int32_t *reply, struct error *error);

/* Pauses or resumes the VM, and returns the state that it is in once it has heard that. */
int client_change_state(const struct client *client, enum message_type type, int32_t *before,
                        struct error *error);

/* The same over a connection of its own. Returns the state that the VM was in before. */
int client_change_state_of(int home, const char *name, enum message_type type, struct error *error);

/* Takes over `request`. Returns the reply, or NULL if that is an error or none came. */
json_t *client_call(const struct client *client, json_t *request, struct error *error);

/* client_call() in steps. The reply may be an error, whose text client_refusal() returns; or else NULL. */
int client_send(const struct client *client, json_t *request, struct error *error);
json_t *client_await_reply(const struct client *client, struct error *error);
const char *client_refusal(const json_t *reply);

/* It starts zeroed. A caller that gives up halfway frees `text`. */
struct partial_reply {
	struct message_header header;
	char *text;
	size_t header_done, text_done;
};

/*
 * For a caller with an event loop: reads what has come, without blocking. Returns 1 with `*reply` set, or 0
 * if more is to come. The error's code is EPROTO for a reply that makes no sense, or is over `most_bytes`.
 */
int client_read_reply(const struct client *client, struct partial_reply *part, size_t most_bytes,
                      json_t **reply, struct error *error);

/* Waits for the VM to close the connection. */
int client_await_end(const struct client *client, struct error *error);

/* Tells the VM to stop, and waits for that. */
int client_stop(const struct client *client, struct error *error);
