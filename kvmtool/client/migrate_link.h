/* The sending end of a migration's stream: stdout, or a command that also answers. */
#pragma once

#include <sys/types.h>

#include "protocol/saved_stream.h"

struct link {
	int64_t timeout_ns; /* for each wait in which nothing moves */
	void (*note_progress)(struct link *link);

	int out, out_flags;
	mode_t type; /* the S_IFMT part of its mode */
	uint64_t sent, checksum;

	/* With a command; otherwise both are -1. */
	pid_t command;
	int answers;
	char line[256];
	size_t line_size;
};

/* Set the first two fields. `command` ends with NULL, and is empty for stdout. Nothing is sent yet. */
int link_open(struct link *link, char *const *command, struct error *error);

/* After a failure the frame has not been sent whole, and never will be. */
int link_send(struct link *link, uint32_t type, const void *payload, size_t size, struct error *error);

/* Waits for the answer to the last frame, or without answers for the next process on the way to take it. */
int link_await_taken(struct link *link, struct error *error);

/*
 * Returns once the receiver has shown that it read on after byte `sent`. Without answers, that is when more
 * has been taken since than the buffers on the way are likely to hold.
 */
int link_await_passed(struct link *link, uint64_t sent, struct error *error);

/* Whether the reader has gone, and is known to have read nothing after byte `sent`. */
bool link_was_dropped_by(const struct link *link, uint64_t sent);

/* Ends the stream, passes on what the command still prints, and ends the command if it lingers. */
void link_close(struct link *link, bool failed);
