/* Joins this process's streams, terminal and signals to a command that a guest's agent has started. */
#pragma once

#include <stdbool.h>
#include <sys/ioctl.h>

#include "client/agent.h"

struct streams_config {
	bool input, tty;
	int64_t deadline;
};

struct streams_outcome {
	enum {
		STREAMS_DONE,      /* with the command's `status` */
		STREAMS_REFUSED,   /* with the agent's `error` */
		STREAMS_FAILED,    /* with `error` */
		STREAMS_SIGNALLED, /* this process is to die of `signal` */
		STREAMS_TIMED_OUT,
	} end;
	int status, signal;
	struct error error;
};

/* That of the first standard stream to be a terminal, or else the traditional one. */
struct winsize streams_window_size(void);

/*
 * Returns with the terminal as it was, and the connection shut, which kills a command that still runs. It may
 * leave threads that are blocked on a stream, so it can be called only once, by a process that will then
 * exit.
 */
struct streams_outcome streams_run(const struct agent *agent, const struct streams_config *config);
