#include "devices/net/program.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <unistd.h>

enum { EXTRA_FD = 3 };

static int give(posix_spawn_file_actions_t *actions, int fd, int as)
{
	return fd < 0 ? posix_spawn_file_actions_addopen(actions, as, "/dev/null", O_RDWR, 0)
	              : posix_spawn_file_actions_adddup2(actions, fd, as);
}

pid_t program_start(const char *const *argv, struct program_fds fds)
{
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
	if (!give(&actions, fds.input, STDIN_FILENO) && !give(&actions, fds.output, STDOUT_FILENO) &&
	    !give(&actions, fds.output, STDERR_FILENO) &&
	    (fds.extra < 0 || !give(&actions, fds.extra, EXTRA_FD)) &&
	    !posix_spawn_file_actions_addclosefrom_np(&actions, EXTRA_FD + (fds.extra >= 0)) &&
	    !posix_spawn_file_actions_addchdir_np(&actions, "/"))
		failure = posix_spawn(&pid, argv[0], &actions, &attributes, (char *const *)argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	errno = failure;
	return failure ? -1 : pid;
}

bool program_await(pid_t pid, int pidfd, int seconds)
{
	struct pollfd ended = { pidfd, POLLIN, 0 };

	if (TEMP_FAILURE_RETRY(poll(&ended, 1, seconds * 1000)) > 0)
		return true;
	kill(-pid, SIGKILL);
	return false;
}
