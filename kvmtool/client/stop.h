/*
 * Stopping VMs. Each call returns once their names are free, and for a family's last VM once its disks are
 * merged.
 */
#pragma once

#include "family/record.h"

/* The error's code is ENOENT if no live VM has the name. */
int stop_named(int home, const char *name, struct error *error);

/* A VM's record, for stop_listed(). For a VM that has none, such as another kvmtool's, just its name. */
struct record stop_list_one(int home, const char *name);

/* Stops that VM, which may have ended since, and never another that has taken its name. Updates `listed`. */
int stop_listed(int home, struct record *listed, struct error *error);

struct stop_order {
	int home;
	const struct record *top;    /* it and its descendants; or NULL for every VM */
	const struct record *spared; /* or NULL */
	bool force;                  /* the guests are not asked to write out their caches */
};

/* Prints the error of each VM that cannot be stopped. Returns whether there was none. */
bool stop_many(const struct stop_order *order);
