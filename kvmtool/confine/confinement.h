/*
 * What a family is allowed. It is confined once, before its first VM loads anything, and clones inherit that.
 * The functions are called in the order given here. See docs/reference/security.md.
 */
#pragma once

#include "confine/calls.h"
#include "confine/landlock.h"
#include "confine/privilege.h"
#include "protocol/host_needs.h"

struct confinement {
	/* The caller sets these. */
	bool on; /* without it, only the account applies */
	struct account account;

	struct ruleset keeper, vm;
	struct vm_needs needs;
	const char *scratch; /* the folder for disk layers, or NULL */
	int scratch_lock;    /* for the keeper to hold; or -1 */
};

/* Grants what the devices need, and what the keeper does. `hugetlbfs` may be NULL, and `cgroups` -1. */
int confinement_prepare(struct confinement *confinement, const struct host_needs *devices,
                        const char *hugetlbfs, int home, int cgroups, struct error *error);

/* Once disks_begin() has made them. */
int confinement_grant_journals(struct confinement *confinement, const struct host_needs *devices,
                               struct error *error);

int confine_ranker(const struct confinement *confinement, struct error *error);

/* In the keeper, before and after it forks. Landlock lets it into /proc/PID only for those it has bound. */
int confine_keeper_files(struct confinement *confinement, struct error *error);
int confine_keeper_calls(const struct confinement *confinement, struct error *error);

int confine_vm(struct confinement *confinement, struct error *error);
