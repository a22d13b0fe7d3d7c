/*
 * Files in RAM. All of them (an initramfs root, /dev/shm, /tmp where the root cannot hold it, and overlays)
 * are on one tmpfs with one size. Several, each with the usual half of RAM, would let a job use it all up.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/*
 * Makes an initramfs root a tmpfs with a parent mount, which pivot_root(2) needs, and so every container.
 * With `keep_ramfs`, a root that the kernel gave no size stays without one. It comes before /dev is mounted.
 * Returns a folder for memory_mount_scratch(), or -1 if the root is no tmpfs.
 */
int memory_settle_root(bool keep_ramfs);

/* Mounts that folder, or else a new tmpfs, as SCRATCH_FOLDER. */
void memory_mount_scratch(int folder_in_root);

/* Mounts a new part of SCRATCH_FOLDER. */
void memory_mount_folder(const char *path, mode_t mode);
