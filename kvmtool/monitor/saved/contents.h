/* The bulk of a VM: its RAM, and its writable disks. For a frozen copy, or a VM whose vCPUs are parked. */
#pragma once

#include "protocol/saved_format.h"

struct monitor;

/* `bytes` is NULL for zeroes. */
typedef int contents_sink(void *context, enum section section, uint64_t at, const void *bytes, size_t size,
                          struct error *error);

/* Sets the sizes of those sections. */
void contents_measure(const struct monitor *monitor, struct layout *layout);

/* Leaves out pages of RAM that are zero, and may do so for disks. */
int contents_copy_all(const struct monitor *monitor, contents_sink *sink, void *context, struct error *error);

/* Gives the pages that have a bit in `dirty`, and the disks' noted changes. */
int contents_copy_changes(const struct monitor *monitor, const uint64_t *dirty, contents_sink *sink,
                          void *context, struct error *error);
