/* The host's end of an AGENT_TUNNEL. Nothing here blocks, and all that comes over it is untrusted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "protocol/agent_abi.h"

enum tunnel_news {
	TUNNEL_NOTHING, /* call tunnel_fill() once `fd` is readable */
	TUNNEL_READY,   /* the hooks have run; a byte written to `fd` makes the connection */
	TUNNEL_DATA,
	TUNNEL_SHUT, /* the server sends no more */
	TUNNEL_DONE,
	TUNNEL_REFUSED, /* the error has the agent's words and errno */
	TUNNEL_BROKEN,
};

struct tunnel {
	int fd;
	const char *name; /* the VM's */
	bool greeted, ready, closed;
	const char *data; /* after TUNNEL_DATA, until the next call */
	size_t data_size;
	size_t start, end;
	char bytes[sizeof(struct agent_header) + AGENT_MAX_FRAME];
};

/* `fd` is -1 after a failure. Otherwise the caller closes it. */
int tunnel_open(struct tunnel *tunnel, int home, const char *name, uint16_t port, struct error *error);

/* Reads once. */
void tunnel_fill(struct tunnel *tunnel);

/* TUNNEL_READY comes once, and before any data. The last three end the tunnel, and two set the error. */
enum tunnel_news tunnel_next(struct tunnel *tunnel, struct error *error);
