/*
 * What passes between `lkvm migrate` and its VM, on the control socket, after the "migrate" request. The
 * command owns the stream. The VM gives it each round as a descriptor, from which it reads frames that lack
 * their checksums, up to a mark. The first round has two marks, of which the first follows the plan.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* The "migrate" request carries this. Raise it on any change here or in the stream. */
enum { ORDERS_VERSION = 1 };

/* One byte each. A VM that gives up stops reading first, so an order that could be sent is obeyed. */
enum order {
	ORDER_ROUND = 'r',
	ORDER_LAST_ROUND = 'l', /* the guest stays stopped; the reply says whether the round has its state */
	ORDER_WAIT = 'w',       /* the stream is moving */
	ORDER_COMMIT = 'c',     /* the copy may run from now on, so a failure leaves the guest paused */
	ORDER_CANCEL = 'x',     /* the copy will never run */
	ORDER_END = 'e',        /* the copy runs */
};

/* It comes with the round's descriptor, unless the error has text. */
struct round_reply {
	uint32_t is_last;
	struct error error;
};

/* A frame that ends a round in place of a mark. It holds a struct error. */
enum { FRAME_FAILURE = 0x100 };
