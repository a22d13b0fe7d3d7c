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

enum { CPU_PERIOD_US = 100000 };

/* 0 stands for no limit. */
struct cgroup_limits {
	uint64_t memory;
	uint64_t cpu_us; /* in each period */
};

struct cgroups {
	int folder; /* -1 if there is none */
	struct cgroup_limits limits;
	pid_t keeper;
	uint32_t last_number;
	uint32_t *spent; /* those that are to go once they are empty */
	size_t spent_count;
};

/* In the keeper. `path` may be NULL. It also removes what killed keepers have left there. */
int cgroups_open(struct cgroups *cgroups, const char *path, struct cgroup_limits limits, struct error *error);

/* Moves a process into a new cgroup, with the limits or without. */
int cgroups_add(struct cgroups *cgroups, pid_t pid, bool limited, uint32_t *number, struct error *error);

int cgroups_move(const struct cgroups *cgroups, uint32_t number, pid_t pid, struct error *error);
bool cgroups_hit_memory_limit(const struct cgroups *cgroups, uint32_t number);

/* For any lack of memory. It is known only under --clone-memory. */
bool cgroups_had_oom_kill(const struct cgroups *cgroups, uint32_t number);

/* The first marks a cgroup as spent. The second removes those that are empty, so it follows each death. */
void cgroups_retire(struct cgroups *cgroups, uint32_t number);
void cgroups_sweep(struct cgroups *cgroups);
