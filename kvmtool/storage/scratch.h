/* The folder for the disk layers that are in no journal. They have no names there. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Sets `*path`, which the caller frees, to TMPDIR or its default. */
int scratch_find(char **path, struct error *error);

/* Replaces `*path` with a folder in it that is private to `user`, and returns that, open and locked. */
int scratch_narrow(char **path, uid_t user, struct error *error);
