/* A command that a worker has started, and what can be done to it. */
#pragma once

#include <sys/types.h>

#include "frame.h"

/* What a pipe can hold at most. It bounds the wait for a program that an ended command has left writing. */
enum { LAST_OUTPUT_SIZE = 1 << 20 };

/*
 * No descriptor blocks, and one that is closed or was never opened is -1. With a terminal, `input` and the
 * first output are its master.
 */
struct command {
	pid_t pid;
	int input, outputs[2];
	int exits; /* a signalfd for SIGCHLD */
	bool has_terminal;
	bool mid_line; /* the last input did not end a line */
};

#define COMMAND_NONE ((struct command){ .input = -1, .outputs = { -1, -1 }, .exits = -1 })

/* Kills it and all that it started. */
void command_kill(const struct command *command);

/* Reaps adopted orphans too. Returns the command's wait status if it was among them, or else -1. */
int command_reap(const struct command *command);

/* Takes the payload of an AGENT_RESIZE. Without a terminal it does nothing. */
void command_resize(const struct command *command, const char payload[4]);

void command_close_input(struct command *command);

/*
 * Takes an AGENT_DATA, and returns how many of its bytes are to be written to `input`. An empty one ends the
 * input, for which a terminal needs keys typed: they replace the payload.
 */
size_t command_accept_input(struct command *command, char *bytes, size_t size);

/* Writes what `input` can take now, and returns how many bytes are done with: all, if it has been closed. */
size_t command_feed(struct command *command, const char *bytes, size_t size);
