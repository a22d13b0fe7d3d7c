/*
 * Which saved files have been read through and found whole, so that the next restore need not. The list is a
 * small file in the state folder. Any failure here only means that a file is read again.
 */
#pragma once

#include "protocol/saved_file.h"

/* Verifies all of the file, but for its RAM and disks if it is on the list and `afresh` is false. */
int verified_check(int home, const struct saved_file *file, bool afresh, struct error *error);

/* For a file that the caller has just written and named. It may wait for a tick of the clock. */
void verified_add(int home, int fd);
