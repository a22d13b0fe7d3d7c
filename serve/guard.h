/* A guard makes one family, and ends all its VMs when the server lets go of it or dies. */
#pragma once

#include "prepare.h"

struct guard_report {
	pid_t template; /* or -1 */
	struct error error;
};

/*
 * Returns a socket, which brings one report; or none without `boots`, which is for taking the place of a
 * guard that was killed. Shut it down to have the family ended, and it closes when that is done. The guard is
 * a child process, which the caller does not reap if it ignores SIGCHLD.
 */
int guard_start(const struct settings *settings, const struct family_names *names, bool boots,
                struct error *error);
