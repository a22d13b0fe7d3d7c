/* Files that differ from one run or one clone to the next, whatever the root is and without changing it. */
#pragma once

/* /dev is the one place that is in RAM and writable in every guest. */
#define RUNTIME_FOLDER "/dev/hyperfork"

/* Only root can enter this one. Under our init it takes its room from the guest's other files in RAM. */
#define SCRATCH_FOLDER RUNTIME_FOLDER "/scratch"

/*
 * Opens the file at an absolute path to read and write. Unless it is in RAM already, a copy that is gets
 * mounted over it first. A missing file is made, empty, if the root allows. Returns -1 with errno set.
 */
int cover_open(const char *path, int flags);
