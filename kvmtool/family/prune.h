#pragma once

enum { RECORD_KEEP_DAYS = 7, RECORD_KEEP_COUNT = 10000 };

/*
 * Deletes the records of ended VMs that are past either limit, lineages that no record needs, and dead
 * keepers' sockets. A child does it, since reading thousands of records would hold up forks.
 */
void prune_in_background(int home);

struct record;

/* Removes the record of one ended VM, unless its name has gone to another. */
void prune_record(int home, const struct record *listed);
