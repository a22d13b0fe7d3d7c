/* The init of every image: prepares the system, runs one command, and ends the VM with its status. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "ending.h"
#include "system.h"

#define AGENT "/bin/hyperfork-agent"

static _Noreturn void become(const struct command *command)
{
	int status;

	setpgid(0, 0);
	tcsetpgrp(STDIN_FILENO, getpid());
	signal(SIGTTOU, SIG_DFL);
	if (chdir(command->cwd) < 0) {
		complain("enter", command->cwd);
		_exit(STATUS_CANNOT_RUN);
	}
	execvp(command->argv.list[0], command->argv.list);
	status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
	complain("run", command->argv.list[0]);
	_exit(status);
}

/* Its commands inherit the image's environment and folder. Nothing waits for it, and an image may lack it. */
static void start_agent(const struct command *command)
{
	if (fork() != 0)
		return;
	setsid();
	close(STDIN_FILENO);
	if (chdir(command->cwd) == 0 && execl(AGENT, AGENT, NULL) < 0 && errno != ENOENT)
		complain("run", AGENT);
	_exit(STATUS_CANNOT_RUN);
}

/* Reaps orphans until the command ends, and returns its status as a shell would. */
static int run(const struct command *command)
{
	pid_t child = fork(), ended;
	int status;

	if (child < 0)
		fail("start", command->argv.list[0]);
	if (child == 0)
		become(command);
	do {
		ended = wait(&status);
		if (ended < 0 && errno != EINTR)
			fail("wait for", command->argv.list[0]);
	} while (ended != child);
	return WIFSIGNALED(status) ? STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

int main(void)
{
	struct command command = { 0 };

	if (getpid() != 1) {
		dprintf(STDERR_FILENO,
		        "init: only the kernel starts this program; end the VM with /bin/done\n");
		return STATUS_INIT_FAILED;
	}
	mount_kernel_file_systems();
	take_console();
	make_writable(read_kernel_command_line(&command.argv));
	raise_loopback();
	name_host();
	name_dns_servers();
	read_image_command(&command);
	start_agent(&command);
	end_vm(run(&command));
}
