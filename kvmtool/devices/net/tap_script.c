#include "devices/net/tap_script.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "devices/net/program.h"

/* Returns a pidfd. */
static int start(const char *const *argv, struct program_fds fds, pid_t *pid, struct error *error)
{
	int pidfd;

	*pid = program_start(argv, fds);
	if (*pid < 0)
		return fail_errno(error, "cannot run %s", argv[0]);
	pidfd = (int)syscall(SYS_pidfd_open, *pid, 0);
	if (pidfd < 0) {
		error_set_errno(error, "cannot wait for %s", argv[0]);
		kill(-*pid, SIGKILL);
		waitpid(*pid, NULL, 0);
	}
	return pidfd;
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
	int pidfd, status = 0;
	bool in_time;
	pid_t pid;

	pidfd = start((const char *[]){ path, tap, NULL }, (struct program_fds){ -1, output, -1 }, &pid,
	              error);
	if (pidfd < 0)
		return -1;
	in_time = program_await(pid, pidfd, TAP_SCRIPT_SECONDS);
	close(pidfd);
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (!in_time)
		return fail(
			error,
			"the tap script %s was killed after %d s; have it leave slow work in the background",
			path, TAP_SCRIPT_SECONDS);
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

int downscript_arm(struct downscript *downscript, const char *path, const char *tap, int tap_fd,
                   struct error *error)
{
	/* The last command keeps the shell, and with it the tap, until the downscript has ended. */
	const char *argv[] = { "/bin/sh", "-c", "read -r _; \"$1\" \"$2\" 3<&-; :", "lkvm-downscript", path,
		               tap,       NULL };
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot make a pipe for the downscript");
	downscript->pidfd = start(argv, (struct program_fds){ ends[0], -1, tap_fd }, &downscript->pid, error);
	downscript->trigger = ends[1];
	close(ends[0]);
	return downscript->pidfd < 0 ? -1 : 0;
}

void downscript_run(struct downscript *downscript)
{
	fd_close(&downscript->trigger);
	program_await(downscript->pid, downscript->pidfd, TAP_SCRIPT_SECONDS);
	fd_close(&downscript->pidfd);
}
