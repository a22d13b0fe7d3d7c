/* A caller's grants, checked and copied, and the paths that they cover. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"
#include "virtine.h"

enum { POLICY_GRANTS = 32 };

struct grant {
	struct virtine_grant given; /* its name is our own copy; a folder's is the guest's path for it */
	int folder;
	uint64_t bit; /* stands for it among the grants that a call has used */
};

struct policy {
	struct grant *grants;
	size_t count;
};

/*
 * A relative folder lies under `directory` for the guest. The grants' bits begin at `first_bit`.
 * policy_destroy() may follow a failure, or a zeroed struct.
 */
int policy_prepare(struct policy *policy, const struct virtine_policy *given, const char *directory,
                   unsigned int first_bit, struct error *error);
void policy_destroy(struct policy *policy);

/* Takes a use of the grant from a call's. Returns false if it is for one use, and has had that. */
bool grant_use(const struct grant *grant, uint64_t *used);
bool grant_is_spent(const struct grant *grant, uint64_t used);

/*
 * Paths are absolute and have no "." or empty part, and the root is "". This adds one part of a path to such
 * a one, or takes its last part off for "..". It returns false if there is no room.
 */
bool path_step(char path[PATH_MAX], const char *part, size_t size);
/* The same for each part of `more`, which replaces the path if it is absolute. */
bool path_join(char path[PATH_MAX], const char *more);
/* What follows `folder` and its slash in `path`, or NULL if that is neither the folder nor under it. */
const char *path_under(const char *path, const char *folder);
