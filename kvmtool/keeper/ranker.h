/*
 * Tells the host's kernel whom to kill for memory: clones before the VMs that they came from, and a family's
 * first VM last. Left alone it would pick the source, which has the most. The keeper may not write to /proc,
 * so a small process of its own does.
 */
#pragma once

#include <sys/types.h>

#include "confine/confinement.h"

/* Values for oom_score_adj */
enum rank { RANK_SOURCE = 500, RANK_CLONE = 1000 };

/* Returns the socket for orders. The process ends when that is closed. */
int ranker_start(const struct confinement *confinement, struct error *error);

/* Never waits. An order that is lost leaves the VM with its source's rank. */
void ranker_order(int ranker, pid_t pid, enum rank rank);
