#include "command.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "check.h"

enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNAL = 128 };

/* A server that a step started has this long to shut down cleanly. */
enum { GRACE_SECONDS = 30 };

/* The root is moved over the old one, as the kernel gives no user namespace to a process in a mere chroot. */
static _Noreturn void become_command(const char *root, const char *folder, char **argv, int output)
{
	setsid();
	check(dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO), "open", "/dev/null");
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	check(unshare(CLONE_NEWNS) || chdir(root) || mount(".", "/", NULL, MS_MOVE, NULL) || chroot(".") ? -1
	                                                                                                 : 0,
	      "enter", "the image");
	check(chdir(folder), "enter", folder);
	execvp(argv[0], argv);
	err(errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN, "cannot run %s", argv[0]);
}

/* The command writes to a pipe, since on a terminal it might start a pager or ask a question. */
static _Noreturn void copy_to_console(int input)
{
	struct termios modes;
	char bytes[4096];
	ssize_t size;

	signal(SIGTERM, SIG_IGN);
	if (tcgetattr(STDOUT_FILENO, &modes) == 0) {
		modes.c_oflag &= ~OPOST;
		tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
	}
	while ((size = read(input, bytes, sizeof(bytes))) > 0)
		(void)!write(STDOUT_FILENO, bytes, size);
	_exit(0);
}

static void kill_all(int unused)
{
	(void)unused;
	kill(-1, SIGKILL);
}

static void end_leftovers(void)
{
	signal(SIGALRM, kill_all);
	alarm(GRACE_SECONDS);
	kill(-1, SIGTERM);
	while (wait(NULL) > 0)
		continue;
	alarm(0);
}

int command_run(const char *root, const char *folder, char **argv)
{
	int output[2], status = 0;
	pid_t command;

	check(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt", "the command's orphans");
	check(pipe2(output, O_CLOEXEC), "make", "a pipe");
	/* A command that changes its user may still open /dev/stdout. */
	fchmod(output[1], DEFFILEMODE);
	command = (pid_t)check(fork(), "start", argv[0]);
	if (command == 0)
		become_command(root, folder, argv, output[1]);
	close(output[1]);
	if (check(fork(), "copy", "the output") == 0)
		copy_to_console(output[0]);
	close(output[0]);
	while (check(wait(&status), "wait for", argv[0]) != command)
		continue;
	end_leftovers();
	return WIFSIGNALED(status) ? STATUS_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}
