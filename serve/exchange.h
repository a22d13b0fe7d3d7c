/* One connection to the server in a VM that has just booted. It blocks. */
#pragma once

#include <stdint.h>

#include "warm_up.h"

enum exchange_end {
	EXCHANGE_OVER,     /* the server took the connection, and has closed it */
	EXCHANGE_NO_AGENT, /* not yet, or the VM has ended */
	EXCHANGE_NO_SERVER,
	EXCHANGE_STALLED, /* the server took it, and the deadline came */
	EXCHANGE_FAILED,  /* the error says why */
};

struct exchange {
	int home;
	const char *name;
	uint16_t port;
	int64_t deadline; /* by now_ns() */
	char answer[64];  /* how it began */
	size_t answer_size;
};

/* An empty request only sees whether the server takes connections, and is over as soon as that speaks. */
enum exchange_end exchange_run(struct exchange *exchange, const struct warm_up *request, struct error *error);
