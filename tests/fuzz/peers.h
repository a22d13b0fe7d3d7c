/* The far ends of a VM's sockets, which an input plays. They outlive a fork, as other processes would. */
#pragma once

#include "fuzz.h"

enum peer {
	PEER_CONSOLE,
	PEER_NAT,
	PEER_TAP,
	PEER_CALLED,                   /* the connection that the guest last made to the host */
	PEER_VSOCK,                    /* four clients */
	PEER_CONTROL = PEER_VSOCK + 4, /* four clients */
	PEERS = PEER_CONTROL + 4,
	PEER_OWNER = PEERS,
};

/* Connects the peer, in place of its last connection, and returns the monitor's end. */
int peer_pair(enum peer peer, int type);

/* Each of these takes its fields from the input, and first the peer's number. */
void peer_call(struct feed *input);
void peer_send(struct feed *input);
void peer_send_message(struct feed *input);
void peer_hang_up(struct feed *input); /* in one direction or both; or else it only reads */

/* Sends one of a list of valid requests to the control socket. */
void peer_order(struct feed *input);

void peers_close(void);
