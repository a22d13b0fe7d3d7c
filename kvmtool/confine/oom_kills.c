#include "confine/oom_kills.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"

#define COUNT "\noom_kill "
#define EXPIRY_NS (OOM_KILLS_EXPIRY_MS * (NS_PER_SECOND / 1000))

static int open_own_cgroup(void)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX], path[PATH_MAX + 16] = "";

	while (file && fgets(line, sizeof(line), file))
		if (!strncmp(line, "0::/", strlen("0::/")))
			snprintf(path, sizeof(path), "/sys/fs/cgroup%.*s", (int)strcspn(line, "\n") - 3,
			         line + 3);
	if (file)
		fclose(file);
	return open(path, O_PATH | O_CLOEXEC);
}

static int open_counts(int cgroup)
{
	int folder = cgroup < 0 ? open_own_cgroup() : dup(cgroup), counts = -1;

	while (counts < 0 && faccessat(folder, "cgroup.controllers", F_OK, 0) == 0) {
		const int above = openat(folder, "..", O_PATH | O_CLOEXEC);

		counts = openat(folder, "memory.events", O_RDONLY | O_CLOEXEC);
		close(folder);
		folder = above;
	}
	fd_close(&folder);
	return counts < 0 ? open("/proc/vmstat", O_RDONLY | O_CLOEXEC) : counts;
}

static uint64_t read_count(int counts)
{
	char text[16384] = "";
	const char *found;
	size_t size = 0;

	for (ssize_t more; (more = pread(counts, text + size, sizeof(text) - 1 - size, (off_t)size)) > 0;)
		size += more;
	found = strstr(text, COUNT);
	return found ? strtoull(found + strlen(COUNT), NULL, 10) : 0;
}

void oom_kills_catch_up(struct oom_kills *kills)
{
	kills->explained = read_count(kills->counts);
}

void oom_kills_watch(struct oom_kills *kills, int folder)
{
	kills->counts = open_counts(folder);
	oom_kills_catch_up(kills);
	kills->next_expiry = now_ns() + EXPIRY_NS;
}

/* A kill lasts until the second expiry after it, since its victim may be slow to die. */
void oom_kills_expire(struct oom_kills *kills)
{
	if (kills->counts < 0 || now_ns() < kills->next_expiry)
		return;
	kills->explained = MAX(kills->explained, kills->seen);
	kills->seen = read_count(kills->counts);
	kills->next_expiry = now_ns() + EXPIRY_NS;
}

bool oom_kills_take(struct oom_kills *kills)
{
	if (read_count(kills->counts) <= kills->explained)
		return false;
	kills->explained++;
	return true;
}
