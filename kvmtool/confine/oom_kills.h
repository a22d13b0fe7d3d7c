/* Tells a kill for lack of memory from any other SIGKILL, by the kernel's count of such kills. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct oom_kills {
	int counts; /* memory.events of the nearest cgroup that has one, or else /proc/vmstat */
	uint64_t explained;
	uint64_t seen; /* at the last expiry */
	int64_t next_expiry;
};

/* Watches the cgroup that is open as `folder`, or with -1 this process's own. */
void oom_kills_watch(struct oom_kills *kills, int folder);

/* Whether there has been one that no earlier call has accounted for. */
bool oom_kills_take(struct oom_kills *kills);

/* Call it at least this often, or a stranger's kill would be taken for the cause of a much later death. */
enum { OOM_KILLS_EXPIRY_MS = 30000 };
void oom_kills_expire(struct oom_kills *kills);

/* Accounts for all so far. */
void oom_kills_catch_up(struct oom_kills *kills);
