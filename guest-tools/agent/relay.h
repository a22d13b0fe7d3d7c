/* Carries a running command's streams, signals and status. */
#pragma once

#include "command.h"

/* Returns once the command has ended, and whatever it left running has closed its outputs. */
void relay(const struct client *client, struct command *command, struct frame *buffer);
