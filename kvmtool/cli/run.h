/* What `sandbox` shares with `run`. */
#pragma once

#include "launch/run_flags.h"

/* The rest of `run`, once the flags are parsed. Returns the exit status. */
int run_vm(struct run_settings *settings);
