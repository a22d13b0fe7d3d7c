/*
 * The keeper's part in a family's disks: it holds the images that the first VM writes to, until they are
 * merged.
 */
#pragma once

#include "base/error.h"
#include "base/fd.h"
#include "protocol/host_needs.h"

/* Makes their journals, before the first VM is forked. */
int disks_begin(const struct host_needs *devices, struct error *error);

/* Lists the descriptors that lock them. */
void disks_keep(const struct host_needs *devices, struct fd_list *keep);

/*
 * Merges and unlocks each image that nobody reads any more. Returns false while some image is still read.
 * `error` is set if a merge fails, and is left alone otherwise.
 */
bool disks_settle(const struct host_needs *devices, struct error *error);
