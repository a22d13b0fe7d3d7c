#pragma once

#include "launch/run_flags.h"

/*
 * Waits for the agent of a VM that `run` has just started, and then lets the VM go; or ends it, and says why.
 * A restored VM only has to run. `launcher` is the socket of struct boot_config. Returns the exit status.
 */
int daemon_await_ready(const struct run_settings *settings, int launcher, int record);

#define OLD_AGENT_CANNOT_MOUNT "the image's agent is too old for --mount; build the image again, or use --9p"

/* Returns 0, EXIT_TIMEOUT, EXIT_VM_ENDED, or EXIT_FATAL for an agent that knows nothing of --mount. */
int daemon_await_agent(const struct run_settings *settings, int launcher);
