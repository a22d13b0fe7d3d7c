/* The client's side of a connection to a guest's agent. All that comes over it is untrusted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "protocol/agent_abi.h"

#define AGENT_NO_DEADLINE INT64_MAX

/* One thread may send while another receives. */
struct agent {
	int fd;
	const char *name;
	int64_t deadline; /* by now_ns(), for every call */
};

struct agent_message {
	uint32_t type, size;
	char bytes[AGENT_MAX_FRAME + 1]; /* a NUL follows the last */
};

/*
 * In all of these the error's code is ETIMEDOUT past the deadline, ECONNRESET once the connection has closed,
 * and EPROTO for what no agent would send.
 */

/*
 * Connects and sends the one request. The code is ENOENT if the VM has no vsock socket, and ECONNREFUSED if
 * no agent listens. Returns the part of the VM's generation that the greeting shows; see
 * docs/reference/vsock.md.
 */
int agent_open(struct agent *agent, int home, enum agent_frame type, const void *request, size_t size,
               struct error *error);

/* Sends a request and waits for its AGENT_DONE. Any output of a command is dropped. */
int agent_call(struct agent *agent, int home, enum agent_frame type, const void *request, size_t size,
               struct error *error);

int agent_send(const struct agent *agent, enum agent_frame type, const void *bytes, size_t size,
               struct error *error);
int agent_receive(const struct agent *agent, struct agent_message *message, struct error *error);

/*
 * Fails with the agent's own words and errno if the message is an AGENT_ERROR. Any other is taken to be out
 * of place.
 */
int agent_reject(const struct agent *agent, const struct agent_message *message, struct error *error);

/* The number that an AGENT_DONE holds. Any other message is rejected. */
int agent_result(const struct agent *agent, const struct agent_message *message, uint32_t *result,
                 struct error *error);

/* The rest encode and parse the same protocol, for a caller that does its own reading and writing. */

enum { AGENT_GREETING_MAX = 32, AGENT_OPENING_MAX = AGENT_GREETING_MAX + sizeof(struct agent_header) };

/* Writes all that comes before a request's payload, and returns its size. */
size_t agent_write_opening(char opening[AGENT_OPENING_MAX], enum agent_frame type, size_t size);

/* Returns the size of the monitor's first line, 0 if that is not whole yet, or -1 if it makes no sense. */
int agent_parse_greeting(const char *bytes, size_t size, int *generation);

/* If the frame is an AGENT_ERROR, sets the error to the agent's words and errno, and returns true. */
bool agent_parse_error(const char *name, uint32_t type, const char *bytes, size_t size, struct error *error);
