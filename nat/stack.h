/* libslirp, with its sockets and its side of the link to the guest. Failures end the process. */
#pragma once

#include <poll.h>
#include <slirp/libslirp.h>

#include "devices/net/packet.h"
#include "leftovers.h"
#include "protocol/nat_abi.h"
#include "protocol/network_status.h"

struct stack {
	Slirp *slirp;
	int link;
	struct pollfd *polled; /* the link, then libslirp's sockets */
	size_t polled_count, polled_room;

	struct stack_forward {
		int listener, place; /* our descriptor, and libslirp's */
		uint16_t guest_port;
	} forwards[NETWORK_MAX_FORWARDS];
	size_t forward_count;
	struct leftovers leftovers;
};

void stack_create(struct stack *stack, int link, const struct nat_setup *setup);

/* Takes over a listening socket, and passes its connections on to the guest. */
void stack_forward(struct stack *stack, int listener, uint32_t guest_ip, uint16_t guest_port);

/* Closes every connection and forgets all that the guest did. The forwards stay. */
void stack_restart(struct stack *stack, const struct nat_setup *setup);

/* Whether the last wait found a client at a forwarded port. */
bool stack_has_caller(const struct stack *stack);

/* Gives libslirp a frame from the guest. */
void stack_input(struct stack *stack, const struct frame *frame);

/* Sends the guest a frame from the gateway. It waits for room, so that nothing is lost on a busy guest. */
void stack_output(const struct stack *stack, const uint8_t *bytes, size_t size);

/* Waits for the link, a socket or a timer. Returns whether the link can be read. stack_serve() follows. */
bool stack_wait(struct stack *stack);
void stack_serve(struct stack *stack);
