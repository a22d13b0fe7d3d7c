/* The child that boots an image and freezes its template, since that blocks. It dies with the server. */
#pragma once

#include "prepare.h"

struct preparer_report {
	pid_t template; /* or -1 */
	struct error error;
};

struct preparer {
	int report;  /* a socket that brings one report */
	int process; /* a pidfd */
};

/*
 * Returns the server's connection to the new family's keeper, which owns all its VMs; see
 * protocol/keeper_abi.h. The caller does not reap the child if it ignores SIGCHLD.
 */
int preparer_start(struct preparer *preparer, const struct settings *settings,
                   const struct family_names *names, struct error *error);

/* Kills it if it is still there, and closes both descriptors. */
void preparer_end(struct preparer *preparer);
