#pragma once

#include <sys/types.h>

#include "../system/account.h"

/*
 * Starts a program, found by PATH, in a session of its own, with default signals and no access to the
 * monitor's ports. Its streams are `terminal` if that is not NULL, and otherwise `streams`, where -1 stands
 * for /dev/null. It runs as `account`, unless that is NULL. Returns -1 with errno set. For workers only.
 */
pid_t spawn(char *const argv[], const int streams[3], const char *terminal, const struct account *account);

/* As a shell gives it. */
int exit_status(int wait_status);
