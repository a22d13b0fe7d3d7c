/*
 * The keeper: one small process for each family, which is a booted or restored VM and its descendants. It is
 * their ancestor and subreaper. It alone creates and removes their files, counts them against --max-clones,
 * and records the end of those that are killed. It enforces their limits, and does for a confined VM what
 * that cannot do itself, such as making taps. It stops trees of VMs for its clients, and the VMs of a client
 * that dies. When the last VM has ended, it merges the first VM's writes into their images.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "confine/cgroups.h"
#include "confine/confinement.h"

struct keeper_config {
	const struct host_needs *devices;
	int home;
	uint32_t max_clones;
	int64_t timeout_ns; /* for each clone, or 0 */
	struct cgroups *cgroups;
	struct confinement *confinement;
	int idle_vcpu; /* a descriptor to hold for the life of the family, or -1 */
	int owner;     /* a connection that is to own the first VM, or -1 */
};

/*
 * Makes the calling process a keeper, and forks the first VM's process. Returns only in that child, with its
 * socket to the keeper; or in the caller, with -1. SIGCHLD must be blocked, and disks_begin() done.
 */
int keeper_start(const struct keeper_config *config, struct error *error);

/*
 * Returns a dead child without reaping it, with its wait status; or 0 if all children live, or -1 if there
 * are none.
 */
pid_t peek_dead_child(int32_t *status);
