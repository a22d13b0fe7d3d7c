/* Runs the script= or downscript= that --network names for a tap. */
#pragma once

#include "base/error.h"

/* Gives it the tap's name as its one argument, waits for it, and fails unless it exits with 0. */
int tap_script_run(const char *path, const char *tap, struct error *error);
