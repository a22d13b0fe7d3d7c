/* Starts the network's helpers without fork(2), which would make the guest fault its memory in again. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* A program's only descriptors. -1 stands for /dev/null, or for no `extra`. */
struct program_fds {
	int input, output; /* errors go to `output` too */
	int extra;         /* becomes descriptor 3 */
};

/* It leads a process group, with no signal blocked. Returns its pid, or -1 with errno set. */
pid_t program_start(const char *const *argv, struct program_fds fds);

/* Waits for the end of a process. After `seconds` it kills the process's group, and returns false. */
bool program_await(pid_t pid, int pidfd, int seconds);
