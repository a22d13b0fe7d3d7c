/* The payload of an AGENT_EXEC. */
#pragma once

#include <stddef.h>

#include "base/options.h"

struct exec_request {
	char *const *command; /* ended by NULL */
	const struct texts *variables;
	const char *folder, *user; /* each may be NULL */
	bool tty, detach;
};

/* The caller frees the result. Exits if it is too large. */
char *exec_request_encode(const struct exec_request *job, size_t *size);
