#include "hooks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "frame.h"
#include "spawn.h"
#include "worker.h"

enum { HOOK_SECONDS = 30 };

__attribute__((format(printf, 2, 3))) static void note(struct hook_failure *failure, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(failure->text, sizeof(failure->text), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "hyperfork-agent: %s\n", failure->text);
}

static void run_hook(char *path, struct hook_failure *failure)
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
	hook = spawn((char *[]){ path, NULL }, (int[]){ -1, STDOUT_FILENO, STDERR_FILENO }, NULL, NULL);
	if (hook < 0) {
		note(failure, "cannot run %s: %m", path);
		return;
	}
	while (waitpid(hook, &status, WNOHANG) == 0) {
		if (sigtimedwait(&exits, NULL, &limit) < 0 && errno == EAGAIN) {
			kill(-hook, SIGKILL);
			note(failure, "killed %s after %d s", path, HOOK_SECONDS);
			return;
		}
	}
	if (status)
		note(failure, "%s exited with %d", path, exit_status(status));
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static noreturn void run_all(const char *folder, struct dirent **names, int count, int report)
{
	struct hook_failure failure = { "" };

	for (int i = 0; i < count; i++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", folder, names[i]->d_name);
		run_hook(path, &failure);
	}
	_exit(!write_all(report, &failure, sizeof(failure)));
}

static void run_in_worker(const char *folder, struct dirent **names, int count, struct hook_failure *failure)
{
	int report[2];
	pid_t worker;

	if (pipe2(report, O_CLOEXEC) < 0) {
		note(failure, "cannot run the programs in %s: %m", folder);
		return;
	}
	worker = worker_fork(report[1]);
	if (worker == 0)
		run_all(folder, names, count, report[1]);
	close(report[1]);
	if (worker < 0)
		note(failure, "cannot run the programs in %s: %m", folder);
	else if (TEMP_FAILURE_RETRY(read(report[0], failure, sizeof(*failure))) != sizeof(*failure))
		note(failure, "the process that ran the programs in %s was killed", folder);
	close(report[0]);
}

void hooks_run(const char *folder, struct hook_failure *failure)
{
	struct dirent **names;
	int count = scandir(folder, &names, is_visible, alphasort);

	*failure->text = '\0';
	if (count < 0 && errno != ENOENT)
		note(failure, "cannot read %s: %m", folder);
	if (count > 0)
		run_in_worker(folder, names, count, failure);
	for (int i = 0; i < count; i++)
		free(names[i]);
	if (count >= 0)
		free(names);
}
