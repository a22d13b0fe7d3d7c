#include "spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "oom.h"

enum { STATUS_SIGNAL = 128 };

static int set_streams(const int streams[3], const char *terminal)
{
	for (int stream = 0; stream < 3; stream++) {
		const bool is_given = !terminal && streams[stream] >= 0;
		int fd = is_given ? streams[stream] : open(terminal ?: "/dev/null", O_RDWR | O_CLOEXEC);

		if (fd < 0 || dup2(fd, stream) < 0 || fcntl(stream, F_SETFD, 0) < 0)
			return -1;
	}
	return 0;
}

static int become(const struct account *account)
{
	if (setgroups(account->group_count, account->groups) < 0 || setgid(account->group) < 0)
		return -1;
	return setuid(account->user);
}

static void reset_signals(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

/* execvp(3) would hand a file that is no program to the shell. Docker refuses one, and so do we. */
static void execute(char *const argv[])
{
	const char *folder = getenv("PATH") ?: "/bin:/usr/bin", *end;
	char path[PATH_MAX];
	int code = ENOENT;

	if (strchr(argv[0], '/') || !*argv[0]) {
		execv(argv[0], argv);
		return;
	}
	do {
		end = strchrnul(folder, ':');
		snprintf(path, sizeof(path), "%.*s%s%s", (int)(end - folder), folder,
		         end == folder ? "" : "/", argv[0]);
		execv(path, argv);
		if (errno == EACCES)
			code = EACCES;
		else if (errno != ENOENT && errno != ENOTDIR)
			return;
		folder = end + 1;
	} while (*end);
	errno = code;
}

/*
 * Only the child takes the user's ids, or the command could kill the worker. posix_spawn(3) cannot do that.
 * The child shares the worker's memory until it executes, and reports a failure there.
 */
pid_t spawn(char *const argv[], const int streams[3], const char *terminal, const struct account *account)
{
	volatile int code = 0;
	pid_t child;

	oom_rank_as_command();
	// NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
	child = vfork();
	if (child == 0) {
		if (setsid() >= 0 && set_streams(streams, terminal) == 0 &&
		    (!account || become(account) == 0)) {
			reset_signals();
			execute(argv);
		}
		code = errno;
		_exit(EXIT_FAILURE);
	}
	// NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
	if (child < 0)
		code = errno;
	else if (code)
		waitpid(child, NULL, 0);
	oom_rank_as_agent();
	errno = code;
	return code ? -1 : child;
}

int exit_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? STATUS_SIGNAL + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
