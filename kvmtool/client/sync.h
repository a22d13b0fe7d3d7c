/*
 * Has a guest write out its caches, before its disks or shared folders are left or copied. A guest that has
 * no agent cannot be asked. One that does not finish in time gets a warning, and the caller goes on.
 */
#pragma once

#include "family/record.h"

enum { SYNC_MS = 30000 };

/* For one of several guests. `*patience_ms` starts at SYNC_MS, and shrinks once a guest has used it up. */
void sync_next(int home, const char *name, int *patience_ms);

/* Before the end of those of these VMs whose writes outlast them. One that is paused runs for the purpose. */
void sync_before_end(int home, const struct record *records, size_t count);

/* Before a copy of its disks, whatever their kind. If it is paused it runs only with `may_resume`. */
void sync_before_copy(int home, const char *name, bool may_resume);
