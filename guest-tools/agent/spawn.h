#pragma once

#include <sys/types.h>

/*
 * Starts a program, found by PATH, in a session of its own, with default signals and no access to the
 * monitor's ports. Its streams are `terminal` if that is not NULL, and otherwise `streams`, where -1 stands
 * for /dev/null. Returns -1 with errno set. For workers only.
 */
pid_t spawn(char *const argv[], const int streams[3], const char *terminal);

/* As a shell gives it. */
int exit_status(int wait_status);
