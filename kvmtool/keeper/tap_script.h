/* The user's script and downscript. */
#pragma once

#include "base/error.h"

/* Gives it the tap's name as its one argument, waits for it, and fails unless it exits with 0. */
int tap_script_run(const char *path, const char *tap, struct error *error);
