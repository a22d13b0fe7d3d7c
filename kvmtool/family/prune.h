#pragma once

enum { RECORD_KEEP_DAYS = 7, RECORD_KEEP_COUNT = 10000 };

/* Deletes the records of ended VMs that are past either limit, and lineages that no record needs. */
void prune_home(int home);
