/* A connection to a VM's control socket, in the event loop. Its end tells that the VM has ended. */
#pragma once

#include <event2/event.h>

#include "client/control.h"

struct control {
	pid_t pid;
	/* Either may close the connection, and free it. `reply` is NULL if it made no sense. */
	void (*on_reply)(struct control *control, const json_t *reply);
	void (*on_end)(struct control *control);

	struct event *input; /* NULL while closed */
	struct client client;
	struct partial_reply reply;
};

/* The first three fields must be set, and the rest zero. `name` must last as long as the connection. */
int control_open(struct control *control, struct event_base *base, int home, const char *name,
                 struct error *error);
void control_close(struct control *control);

/* Takes over `request`. */
void control_call(struct control *control, json_t *request);
void control_stop_vm(struct control *control);
/* For a VM that does not answer. `on_end` follows. */
void control_kill_vm(const struct control *control);

/* The cause if the reply is a failure, or NULL. */
const char *control_refusal(const json_t *reply);
