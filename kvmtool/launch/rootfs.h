/* A folder as the guest's root: any folder, one that `setup` made, or with no image the host's own files. */
#pragma once

#include "launch/run_flags.h"

/*
 * Takes any folder out of the values of --disk, and shares it as the root. May give the VM a name and an
 * initrd. Returns 1 if there is such a root, or 0.
 */
int rootfs_prepare(struct run_settings *settings, struct error *error);
