#include "descendants.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* The kernel's PID_MAX_LIMIT. Only the pages of the table that are used cost anything. */
enum { PID_LIMIT = 4 << 20 };

void descendants_adopt(void)
{
	prctl(PR_SET_CHILD_SUBREAPER, 1);
}

/* The file reads "PID (NAME) STATE PARENT ...", and a name may hold anything. Returns 0 if it has gone. */
static pid_t parent_of(pid_t pid)
{
	char path[32], text[256] = "";
	const char *end;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	(void)!read(fd, text, sizeof(text) - 1);
	close(fd);
	end = strrchr(text, ')');
	return end ? (pid_t)strtol(end + strlen(") S"), NULL, 10) : 0;
}

/* Stops the children of those that are marked, and marks them. Returns whether there were new ones. */
static bool stop_more(DIR *processes, bool *marked)
{
	bool found = false;

	rewinddir(processes);
	for (const struct dirent *entry; (entry = readdir(processes));) {
		const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && pid < PID_LIMIT && !marked[pid] && marked[parent_of(pid) % PID_LIMIT]) {
			kill(pid, SIGSTOP);
			found = marked[pid] = true;
		}
	}
	return found;
}

static void kill_marked(DIR *processes, const bool *marked)
{
	rewinddir(processes);
	for (const struct dirent *entry; (entry = readdir(processes));) {
		const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && pid < PID_LIMIT && marked[pid] && pid != getpid())
			kill(pid, SIGKILL);
	}
}

/*
 * They are all stopped first, since one that keeps forking would refill each place that a kill frees. A fork
 * that was under way at its stop may finish later, so the search is made once more after the kills.
 */
void descendants_kill(void)
{
	bool *marked = calloc(PID_LIMIT, sizeof(*marked));
	DIR *processes = opendir("/proc");

	if (marked && processes) {
		marked[getpid()] = true;
		while (stop_more(processes, marked)) {
			while (stop_more(processes, marked))
				continue;
			kill_marked(processes, marked);
		}
	}
	if (processes)
		closedir(processes);
	free(marked);
}
