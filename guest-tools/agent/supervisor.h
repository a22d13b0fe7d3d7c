/* The worker that stays with a spawned process: it fills the journal, and serves the process's clients. */
#pragma once

#include "session.h"

/*
 * Serves `client`, unless that is -1, and those that are handed to `listener`, unless that is. Returns once
 * the process has ended, all that it left running has closed its outputs, and the clients are done.
 */
void supervise(struct process *process, int listener, int client);
