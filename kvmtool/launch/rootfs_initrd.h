/* The initrd that boots a root of the host's programs. It is made for each run, and never touches a disk. */
#pragma once

#include "launch/run_flags.h"

/* Returns a path by which this process can open it, or NULL. */
const char *rootfs_initrd_make(const struct run_settings *settings, bool has_named_root, struct error *error);
