/*
 * Users, as a container runtime finds them: in /etc/passwd and /etc/group alone. A static program cannot load
 * the image's NSS modules.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct account {
	uid_t user;
	gid_t group;
	gid_t *groups; /* `group`, and unless that was given, those that list the user */
	size_t group_count;
	char name[LOGIN_NAME_MAX]; /* empty for a number that /etc/passwd lacks */
	char home[PATH_MAX], shell[PATH_MAX];
	char problem[128];
};

/*
 * `spec` is USER[:GROUP], each a name or a number. A user number that is not listed has group 0, and / as its
 * home. Returns NULL, or what is wrong.
 */
const char *account_find(struct account *account, const char *spec);

/* Sets the variables that a login would, such as HOME; with `replace`, even those that are set. */
int account_set_environment(const struct account *account, bool replace);
