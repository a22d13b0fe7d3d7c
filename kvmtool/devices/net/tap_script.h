/* The user's script and downscript. Each gets the tap's name as its one argument. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum { TAP_SCRIPT_SECONDS = 30 };

/* Waits for the script, and fails unless it exits with 0. The event loop must not run meanwhile. */
int tap_script_run(const char *path, const char *tap, struct error *error);

/* A shell that holds the tap, and runs the downscript when this process ends, however that comes about. */
struct downscript {
	pid_t pid;
	int pidfd, trigger;
};

int downscript_arm(struct downscript *downscript, const char *path, const char *tap, int tap_fd,
                   struct error *error);

/* Has it run now, and waits for it. */
void downscript_run(struct downscript *downscript);
