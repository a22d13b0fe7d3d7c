/* The shared folders that `lkvm run --mount` names on the kernel's command line. */
#pragma once

/*
 * Mounts them, unless that has been done since the boot. The monitor's own files appear as those of `user`,
 * or if that is NULL as root's. Returns -1 once it has said on the console what failed.
 */
int mounts_make(const char *user);
