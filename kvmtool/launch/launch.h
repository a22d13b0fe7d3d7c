#pragma once

#include "launch/run_flags.h"

/*
 * Starts a family, whose devices and images are open by now, and returns the command's exit status. `banner`
 * is the command as it is shown once the VM runs, less "lkvm" and the name.
 */
int launch(struct run_settings *settings, const char *banner);

/*
 * The part of launch() that makes the caller a keeper. It returns the socket to the keeper in the first VM's
 * process, which is confined by then. SIGCHLD must be blocked.
 */
int launch_family(const struct run_settings *settings, int home, struct error *error);
