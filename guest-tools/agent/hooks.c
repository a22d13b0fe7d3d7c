#include "hooks.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "frame.h"
#include "spawn.h"
#include "worker.h"

enum { HOOK_SECONDS = 30 };

static void run_hook(char *path)
{
	const struct timespec limit = { .tv_sec = HOOK_SECONDS };
	struct stat file;
	sigset_t exits;
	pid_t hook;
	int status;

	if (stat(path, &file) < 0 || !S_ISREG(file.st_mode) || access(path, X_OK) < 0)
		return;
	sigemptyset(&exits);
	sigaddset(&exits, SIGCHLD);
	sigprocmask(SIG_BLOCK, &exits, NULL);
	hook = spawn((char *[]){ path, NULL }, (int[]){ -1, STDOUT_FILENO, STDERR_FILENO }, NULL);
	if (hook < 0) {
		complain("cannot run %s", path);
		return;
	}
	while (waitpid(hook, &status, WNOHANG) == 0) {
		if (sigtimedwait(&exits, NULL, &limit) < 0 && errno == EAGAIN) {
			kill(-hook, SIGKILL);
			dprintf(STDERR_FILENO, "hyperfork-agent: killed %s after %d s\n", path, HOOK_SECONDS);
			return;
		}
	}
	if (status)
		dprintf(STDERR_FILENO, "hyperfork-agent: %s exited with %d\n", path, exit_status(status));
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

void hooks_run(const char *folder)
{
	struct dirent **names;
	int count = scandir(folder, &names, is_visible, alphasort);
	pid_t worker = count > 0 ? worker_fork(-1) : -1;

	if (worker == 0) {
		for (int i = 0; i < count; i++) {
			char path[PATH_MAX];

			snprintf(path, sizeof(path), "%s/%s", folder, names[i]->d_name);
			run_hook(path);
		}
		_exit(0);
	}
	if (worker > 0)
		waitpid(worker, NULL, 0);
	else if (count > 0)
		complain("cannot run the programs in %s", folder);
	for (int i = 0; i < count; i++)
		free(names[i]);
	if (count >= 0)
		free(names);
}
