/*
 * Joins a client to a TCP server in the guest. This runs in the agent's own loop, since a new process after
 * each rewind would add its page faults to every request.
 */
#pragma once

#include <poll.h>

#include "frame.h"

enum { MAX_TUNNELS = 8 };

struct tunnel {
	struct pollfd *watches; /* the client's and the server's */
	int client, server;     /* -1 if it is free */
	uint16_t port;
	bool connected, input_ended, output_ended, finished;
	int code; /* why the server's connection failed, or 0 */

	size_t in_size, in_sent, out_size, out_sent;
	char in[CHUNK_SIZE];
	struct {
		struct agent_header header;
		char bytes[CHUNK_SIZE];
	} out;
};

void tunnel_prepare(struct tunnel *tunnel, struct pollfd watches[2]);

/* Answers an AGENT_TUNNEL request. The caller still closes `client`. */
void tunnel_open(struct tunnel tunnels[MAX_TUNNELS], int client, const char *payload, size_t size);

/* Moves whatever the last poll(2) of its watches allows. */
void tunnel_advance(struct tunnel *tunnel);
