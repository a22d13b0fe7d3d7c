/* Carries a running command's streams, signals and status. */
#pragma once

#include <sys/types.h>

#include "frame.h"

/* No descriptor blocks. With a terminal, `input` and the first output are its master, and the second is -1.
 */
struct command {
	pid_t pid;
	int input, outputs[2];
	int exits; /* a signalfd for SIGCHLD */
	bool has_terminal;
};

/* Returns once the command has ended, and whatever it left running has closed its outputs. */
void relay(const struct client *client, struct command *command, struct frame *buffer);
