/* Giving up root, or most of its powers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* A zeroed one stands for the caller's own. */
struct account {
	bool given;
	uid_t user;
	gid_t group;
};

/* `text` is USER[:GROUP], each a number, or a name from /etc/passwd and /etc/group. */
int account_parse(struct account *account, const char *text, struct error *error);

/* For good, and with no supplementary group or capability. */
int account_become(const struct account *account, struct error *error);

/* `kept` has a bit for each capability that the caller is to keep, if it has it. */
int capabilities_limit(uint64_t kept, struct error *error);
