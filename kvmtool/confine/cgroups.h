/*
 * A cgroup for each clone, named lkvm-KEEPER-NUMBER, in the folder that --cgroup names. Number 0 stands for
 * none, and so does every number if no folder was named.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "protocol/clone_limits.h"

struct cgroups {
	int folder; /* -1 if there is none */
	const char *path;
	struct clone_limits limits; /* the family's */
	pid_t keeper;
	uint32_t last_number;
	uint32_t *spent; /* those that are to go once they are empty */
	size_t spent_count;
};

/* In the keeper. `path` may be NULL. It also removes what killed keepers have left there. */
int cgroups_open(struct cgroups *cgroups, const char *path, struct clone_limits limits, struct error *error);

/* Moves a process into a new cgroup, whose limits may be tighter than the family's. */
int cgroups_add(struct cgroups *cgroups, pid_t pid, struct clone_limits limits, uint32_t *number,
                struct error *error);

int cgroups_move(const struct cgroups *cgroups, uint32_t number, pid_t pid, struct error *error);

/* These are for a cgroup with a limit on memory. The second counts any lack of memory as a cause. */
bool cgroups_hit_memory_limit(const struct cgroups *cgroups, uint32_t number);
bool cgroups_had_oom_kill(const struct cgroups *cgroups, uint32_t number);

/* The first marks a cgroup as spent. The second removes those that are empty, so it follows each death. */
void cgroups_retire(struct cgroups *cgroups, uint32_t number);
void cgroups_sweep(struct cgroups *cgroups);
