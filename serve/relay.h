/* Carries one client's connection through a ready tunnel. Its buffers are fixed, and it never blocks. */
#pragma once

#include <event2/event.h>

#include "client/tunnel.h"
#include "metrics.h"

struct relay {
	struct event_base *base;
	struct tunnel *tunnel;
	/* The client's socket is closed by then. The error is set with OUTCOME_GUEST_FAILED. */
	void (*on_end)(struct relay *relay, enum outcome outcome, const struct error *error);

	int client;
	struct event *client_in, *client_out, *guest_in, *guest_out, *lingering;
	bool input_ended;
	struct error error;
	const char *unsent; /* to the client */
	size_t unsent_size, in_size, in_sent;
	char in[64 << 10];
};

/* The first three fields must be set. It takes over `client`, and does not end before it returns. */
void relay_start(struct relay *relay, int client);

/* Closes the client's socket, which is abortive, and does not call `on_end`. */
void relay_close(struct relay *relay);
