/*
 * What a fork takes from its clones: addresses, memory and CPU time. A clone keeps these in its own memory,
 * so all that descends from it has them too, by whatever route it is made.
 */
#pragma once

#include "monitor/clone/fork.h"

/* In the source. Each adds to the order, and fails if that would widen or could not be enforced. */
int restrictions_limit_memory(const struct monitor *monitor, struct fork_order *order, int64_t bytes,
                              struct error *error);
int restrictions_limit_cpu(const struct monitor *monitor, struct fork_order *order, double cores,
                           struct error *error);
int restrictions_narrow_network(const struct monitor *monitor, struct fork_order *order, const char *rules,
                                struct error *error);

/* In a clone, before it joins the family. It releases the order too. */
int restrictions_adopt(struct monitor *monitor, struct fork_order *order, struct error *error);

/* Closes the order's file, if it has one. */
void restrictions_release(struct fork_order *order);
