/* For the processes that use other processes' files in /proc. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

/* In a /proc of another pid namespace, a number would stand for some other process. */
static inline bool proc_has_own_pids(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}
