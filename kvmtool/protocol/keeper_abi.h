/*
 * What a client says to a family's keeper, over the stream socket $HOME/.lkvm/.FAMILY.keeper or the one that
 * --owner-fd names. These values never change; see docs/reference/protocol.md. The keeper sends nothing back.
 *
 * A connection can own VMs, each with its descendants. When the client shuts it, or dies, the keeper stops
 * them all, and then closes its end.
 */
#pragma once

#include <stdint.h>

#define NO_SERIAL UINT32_MAX

enum client_message_type {
	/* Owns the VMs that are made by requests whose "owner" is `argument`, from their first moment. */
	CLIENT_SET_TOKEN = 1,
	CLIENT_OWN = 2,
	/* That VM and its descendants are not this connection's, down to the next that it owns. */
	CLIENT_KEEP = 3,
	/* Stops that VM and its descendants now, except the VM `argument` and what this connection keeps. */
	CLIENT_STOP_TREE = 4,
	/* Lets that VM's next forward request have the host port `argument`. */
	CLIENT_PERMIT_PORT = 5,
};

/* Little-endian. A VM is named by its serial in the family. */
struct client_message {
	uint32_t type, serial;
	uint64_t argument;
};
