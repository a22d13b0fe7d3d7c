#include "keeper/tap_script.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "protocol/card_spec.h"

/* It leads a process group, with no signal blocked and no descriptor of ours but `output`. */
static pid_t start(const char *path, const char *tap, int output)
{
	const char *const argv[] = { path, tap, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid = -1;
	int failure = ENOMEM;

	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
	posix_spawn_file_actions_init(&actions);
	if (!posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) &&
	    !posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO) &&
	    !posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1))
		failure = posix_spawn(&pid, path, &actions, &attributes, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	errno = failure;
	return failure ? -1 : pid;
}

/* Kills the script's group unless it ends in time. */
static int await(const char *path, pid_t pid, int *status, struct error *error)
{
	struct pollfd ended = { (int)syscall(SYS_pidfd_open, pid, 0), POLLIN, 0 };
	int result = 0;

	if (ended.fd < 0)
		result = fail_errno(error, "cannot wait for %s", path);
	else if (TEMP_FAILURE_RETRY(poll(&ended, 1, TAP_SCRIPT_SECONDS * 1000)) <= 0)
		result = fail(
			error,
			"the tap script %s was killed after %d s; have it leave slow work in the background",
			path, TAP_SCRIPT_SECONDS);
	if (result < 0)
		kill(-pid, SIGKILL);
	fd_close(&ended.fd);
	TEMP_FAILURE_RETRY(waitpid(pid, status, 0));
	return result;
}

static int explain_failure(const char *path, int status, int output, struct error *error)
{
	char end[160] = "", *line;
	ssize_t size = pread(output, end, sizeof(end) - 1,
	                     MAX(lseek(output, 0, SEEK_END) - (off_t)sizeof(end) + 1, 0));

	while (size > 0 && end[size - 1] == '\n')
		end[--size] = '\0';
	line = strrchr(end, '\n');
	line = line ? line + 1 : end;
	text_make_printable(line);
	return fail(error, "the tap script %s failed with status %d%s%s", path,
	            WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_SIGNAL_BASE + WTERMSIG(status),
	            *line ? ": " : "", line);
}

static int run_with_output(const char *path, const char *tap, int output, struct error *error)
{
	const pid_t pid = start(path, tap, output);
	int status = 0;

	if (pid < 0)
		return fail_errno(error, "cannot run %s", path);
	if (await(path, pid, &status, error) < 0)
		return -1;
	return status ? explain_failure(path, status, output, error) : 0;
}

int tap_script_run(const char *path, const char *tap, struct error *error)
{
	int output = memfd_create("tap-script", MFD_CLOEXEC), result;

	if (output < 0)
		return fail_errno(error, "cannot run %s", path);
	result = run_with_output(path, tap, output, error);
	close(output);
	return result;
}
