#include "lookups.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define CACHE_PRESSURE "/proc/sys/vm/vfs_cache_pressure"

/* Headers before Linux 5.12 lack it. */
#ifndef RESOLVE_CACHED
#define RESOLVE_CACHED 0x20
#endif

/* At a pressure of 0 the kernel forgets no name, however short of memory it is. */
void lookups_begin(FILE *watched)
{
	int fd;

	if (fgetc(watched) == EOF)
		return;
	rewind(watched);
	fd = (int)check(open(CACHE_PRESSURE, O_WRONLY | O_CLOEXEC), "open", CACHE_PRESSURE);
	check(write(fd, "0", 1), "set", CACHE_PRESSURE);
	close(fd);
}

/* RESOLVE_CACHED may also give EAGAIN when it merely loses a race, so it is asked a few times. */
static bool is_cached(int folder, const char *name)
{
	const struct open_how how = { O_PATH | O_NOFOLLOW, .resolve = RESOLVE_CACHED };

	for (int tries = 0; tries < 3; tries++) {
		const int fd = (int)syscall(SYS_openat2, folder, name, &how, sizeof(how));

		if (fd >= 0)
			close(fd);
		if (fd >= 0 || errno != EAGAIN)
			return true;
	}
	return false;
}

/* The "." has the folder's permissions checked in the ordinary way, which caches what that needs. */
static bool was_looked_up(const char *root, const char *path)
{
	const char *name = strrchr(path, '/') + 1;
	char *parent;
	bool answer;
	int folder;

	check(asprintf(&parent, "%s%.*s.", root, (int)(name - path), path), "open", path);
	folder = (int)check(open(parent, O_PATH), "open", parent);
	answer = is_cached(folder, name);
	close(folder);
	free(parent);
	return answer;
}

void lookups_report(FILE *watched, const char *root, FILE *report)
{
	char *path = NULL;
	size_t size = 0;

	while (getdelim(&path, &size, '\0', watched) > 0)
		fputc(was_looked_up(root, path) ? '1' : '0', report);
	free(path);
}
