#pragma once

#include "cli/run_flags.h"

/*
 * Waits for the agent of a VM that `run` has just started, and then lets the VM go; or ends it, and says why.
 * A restored VM only has to run. `owner` is the socket of struct boot_config. Returns the exit status.
 */
int daemon_see_off(const struct run_settings *settings, int owner, int record);
