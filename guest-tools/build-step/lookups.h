/*
 * Tells which files a step depends on. It cannot read, stat, move or delete a file without looking its name
 * up, which leaves the name in the kernel's dentry cache. So in a freshly booted VM, a name that is not in
 * the cache had no influence on the step.
 *
 * `watched` holds paths, each ended by a NUL, with parents before their children.
 */
#pragma once

#include <stdio.h>

/* Call it before the file system is mounted. */
void lookups_begin(FILE *watched);

/* Writes '1' for each path below `root` that has been looked up, and '0' for each that has not. */
void lookups_report(FILE *watched, const char *root, FILE *report);
