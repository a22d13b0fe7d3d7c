#include "spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "oom.h"

enum { STATUS_SIGNAL = 128 };

static pid_t spawn_as_real_user(char *const argv[], const int streams[3], const char *terminal)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all, none;
	pid_t child;
	int code = 0;

	sigfillset(&all);
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_RESETIDS |
	                                              POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	for (int stream = 0; stream < 3 && !code; stream++) {
		if (terminal || streams[stream] < 0)
			code = posix_spawn_file_actions_addopen(&actions, stream, terminal ?: "/dev/null",
			                                        O_RDWR, 0);
		else
			code = posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
	}
	if (!code)
		code = posix_spawnp(&child, argv[0], &actions, &attributes, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	errno = code;
	return code ? -1 : child;
}

/*
 * posix_spawn(3) can only make a program's effective ids its real ones. So the worker takes the user's as its
 * real ids for a moment. It goes back to root's, or the user could kill it.
 */
pid_t spawn(char *const argv[], const int streams[3], const char *terminal, const struct account *account)
{
	const uid_t own = getuid();
	pid_t child = -1;
	int code;

	oom_rank_as_command();
	if (!account || (setgroups(account->group_count, account->groups) == 0 &&
	                 setresgid(account->group, -1, -1) == 0 && setresuid(account->user, -1, -1) == 0))
		child = spawn_as_real_user(argv, streams, terminal);
	code = errno;
	if (account)
		(void)!setresuid(own, -1, -1);
	oom_rank_as_agent();
	errno = code;
	return child;
}

int exit_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? STATUS_SIGNAL + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
