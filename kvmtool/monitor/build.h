/*
 * The one routine that makes a VM ready to run. A boot, a fork, a restore and a reset differ only in where
 * the guest's state comes from, and in whom they wait for on the way.
 */
#pragma once

#include "monitor/monitor.h"

typedef int build_step(struct monitor *monitor, void *context, struct error *error);

struct state_source {
	enum attach_reason reason;
	/* Puts the guest's state into RAM, the vCPUs and the devices. KVM's objects exist by then. */
	build_step *load;
	bool stays_frozen; /* it is for a template, so the state is only checked, and the rest is left out */

	/* Each may be NULL. */
	build_step *wait; /* comes when all is done that can be done ahead of time */
	build_step *join; /* gets the VM its name and sockets, which the rest needs */
	struct timing *timing;

	void *context;
};

/* A reset keeps the host resources that the VM has. Otherwise the process must have none yet. */
int monitor_build(struct monitor *monitor, const struct state_source *source, struct error *error);
