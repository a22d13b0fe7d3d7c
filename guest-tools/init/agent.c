#include "agent.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../system/listener.h"
#include "ending.h"

#define AGENT "/bin/hyperfork-agent"

enum { SHORT_LIFE_SECONDS = 2, SHORT_LIVES_ALLOWED = 5 };

static time_t uptime(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec;
}

static _Noreturn void become_agent(const struct settings *settings, char *flag)
{
	struct words argv = settings->agent;
	bool is_absent;

	if ((!argv.count && words_add(&argv, AGENT) < 0) || (flag && words_add(&argv, flag) < 0))
		_exit(STATUS_CANNOT_RUN);
	execv(argv.list[0], argv.list);
	is_absent = errno == ENOENT;
	if (!is_absent || flag)
		complain("run", argv.list[0]);
	_exit(is_absent ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

/* Its commands inherit the image's environment and folder. A job may have removed that folder by now. */
static void spawn(struct agent *agent, unsigned int delay_seconds)
{
	char number[16];

	agent->started = uptime() + delay_seconds;
	agent->pid = fork();
	if (agent->pid < 0)
		complain("start", "the agent");
	if (agent->pid != 0)
		return;
	setsid();
	close(STDIN_FILENO);
	if (delay_seconds)
		sleep(delay_seconds);
	snprintf(number, sizeof(number), "%d", agent->listener);
	if (fcntl(agent->listener, F_SETFD, 0) == 0)
		setenv(LISTENER_VARIABLE, number, 1);
	if (chdir(agent->settings->cwd) < 0)
		complain("start the agent in", agent->settings->cwd);
	become_agent(agent->settings, NULL);
}

void agent_start(struct agent *agent, const struct settings *settings)
{
	*agent = (struct agent){ .settings = settings, .listener = listen_for_host() };
	spawn(agent, 0);
}

static void give_up(struct agent *agent)
{
	agent->pid = -1;
	close(agent->listener);
}

/* One that keeps failing by itself would do so for ever. One that keeps being killed is only slowed down. */
void agent_restart(struct agent *agent, int status)
{
	const bool was_killed = WIFSIGNALED(status);
	bool is_failing;

	agent->short_lives = uptime() - agent->started < SHORT_LIFE_SECONDS ? agent->short_lives + 1 : 0;
	is_failing = agent->short_lives > SHORT_LIVES_ALLOWED;
	if (!was_killed && WEXITSTATUS(status) == STATUS_NOT_FOUND) {
		give_up(agent);
		return;
	}
	dprintf(STDERR_FILENO, "init: the agent %s %d; %s\n",
	        was_killed ? "was killed by signal" : "exited with",
	        was_killed ? WTERMSIG(status) : WEXITSTATUS(status),
	        is_failing && !was_killed ? "giving up on it" : "restarting it");
	if (is_failing && !was_killed)
		give_up(agent);
	else
		spawn(agent, is_failing);
}

void agent_mount_folders(const struct settings *settings)
{
	pid_t child = fork();
	int status;

	if (child == 0)
		become_agent(settings, "--mount");
	if (child < 0 || waitpid(child, &status, 0) < 0)
		fail("run", "the agent");
	if (status != 0)
		end_vm(STATUS_INIT_FAILED);
}
