/* A folder as the guest's root. */
#pragma once

#include "cli/run_flags.h"

/* Takes any folder out of `settings->disks`, and shares it as the root. Returns 1 if there is such a root, or
 * 0. */
int rootfs_prepare(struct run_settings *settings, struct error *error);
