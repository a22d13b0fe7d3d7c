#include "command.h"

#include <errno.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../system/account.h"
#include "../system/resources.h"
#include "agent.h"
#include "ending.h"
#include "system.h"

/* The console becomes the user's, as a login would make it, or /dev/stdout could not be opened. */
static void become_user(const char *spec)
{
	struct account account;
	const char *problem = account_find(&account, spec);

	if (problem) {
		dprintf(STDERR_FILENO, "init: %s\n", problem);
		_exit(STATUS_CANNOT_RUN);
	}
	if (isatty(STDIN_FILENO))
		(void)!fchown(STDIN_FILENO, account.user, -1);
	if (account_set_environment(&account, false) < 0 ||
	    setgroups(account.group_count, account.groups) < 0 || setgid(account.group) < 0 ||
	    setuid(account.user) < 0) {
		complain("become", spec);
		_exit(STATUS_CANNOT_RUN);
	}
}

/* Returns only on a failure, with the status for that. */
static int execute(char **argv)
{
	int status;

	execvp(argv[0], argv);
	status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
	complain("run", argv[0]);
	return status;
}

static pid_t start(const struct settings *settings)
{
	pid_t child = fork();

	if (child < 0)
		fail("start", settings->command.list[0]);
	if (child > 0)
		return child;
	setpgid(0, 0);
	tcsetpgrp(STDIN_FILENO, getpid());
	signal(SIGTTOU, SIG_DFL);
	if (chdir(settings->cwd) < 0) {
		complain("enter", settings->cwd);
		_exit(STATUS_CANNOT_RUN);
	}
	if (settings->user)
		become_user(settings->user);
	_exit(execute(settings->command.list));
}

/* The default shell only holds the VM open, so a job's `kill -9 -1` or a want of memory is not its end. */
_Noreturn void command_run(const struct settings *settings)
{
	struct agent agent;
	pid_t command;
	int status;

	resources_raise_limits();
	agent_start(&agent, settings);
	command = start(settings);
	for (;;) {
		const pid_t ended = wait(&status);

		if (ended < 0 && errno != EINTR)
			fail("wait for", settings->command.list[0]);
		if (ended > 0 && ended == agent.pid)
			agent_restart(&agent, status);
		if (ended != command)
			continue;
		if (!WIFSIGNALED(status))
			end_vm(WEXITSTATUS(status));
		if (!settings->command_is_default_shell || WTERMSIG(status) != SIGKILL)
			end_vm_as_killed(WTERMSIG(status));
		dprintf(STDERR_FILENO, "init: the console's shell was killed; restarting it\n");
		command = start(settings);
	}
}

/* For an init that knows nothing of the agent. */
static void leave_agent_keeper(const struct settings *settings)
{
	struct agent agent;
	int status;

	if (fork() != 0)
		return;
	setsid();
	agent_start(&agent, settings);
	while (agent.pid > 0 && waitpid(agent.pid, &status, 0) > 0)
		agent_restart(&agent, status);
	_exit(0);
}

_Noreturn void command_become_init(const struct settings *settings)
{
	release_console();
	if (!settings->init_starts_agent)
		leave_agent_keeper(settings);
	end_vm(execute(settings->command.list));
}
