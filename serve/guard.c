#include "guard.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "family/record.h"

/* Signals for the server's group or name must not cost the VMs their guard. */
static void detach(int socket)
{
	setsid();
	prctl(PR_SET_NAME, "lkvm-guard");
	signal(SIGHUP, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	fd_close_others(&socket, 1);
}

static noreturn void prepare(const struct settings *settings, const struct family_names *names, int socket,
                             pid_t guard)
{
	struct guard_report report = { 0 };

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != guard)
		_exit(EXIT_FATAL);
	signal(SIGHUP, SIG_DFL);
	signal(SIGINT, SIG_DFL);
	signal(SIGTERM, SIG_DFL);
	report.template = prepare_template(settings, names, &report.error);
	send(socket, &report, sizeof(report), MSG_NOSIGNAL);
	_exit(0);
}

/* Returns when the preparer has ended, which it does at once if the server lets go. */
static void see_to_boot(const struct settings *settings, const struct family_names *names, int socket)
{
	struct guard_report report = { .template = -1 };
	const pid_t self = getpid();
	int alive[2], status = 0;
	pid_t preparer = pipe2(alive, O_CLOEXEC) < 0 ? -1 : fork();

	if (preparer == 0)
		prepare(settings, names, socket, self);
	if (preparer < 0) {
		error_set_errno(&report.error, "cannot start a process to boot the image");
	} else {
		close(alive[1]);
		poll((struct pollfd[]){ { socket, POLLIN, 0 }, { alive[0], POLLIN, 0 } }, 2, -1);
		kill(preparer, SIGKILL);
		waitpid(preparer, &status, 0);
		error_set(&report.error, "the process that was booting the image was killed");
	}
	if (preparer < 0 || status)
		send(socket, &report, sizeof(report), MSG_NOSIGNAL);
}

/* The socket stays open in `stop`, and so closes when that is done. */
static noreturn void end_family(const struct settings *settings, const struct family_names *names, int socket)
{
	struct record record;
	struct error ignored;
	int home = home_open(&ignored);
	const char *top = record_open(home, names->booted, &record, &ignored) >= 0     ? names->booted
	                  : record_open(home, names->template, &record, &ignored) >= 0 ? names->template
	                                                                               : NULL;

	if (top && fcntl(socket, F_SETFD, 0) == 0)
		execl(settings->lkvm, settings->lkvm, "stop", "--tree", "-n", top, NULL);
	_exit(0);
}

int guard_start(const struct settings *settings, const struct family_names *names, bool boots,
                struct error *error)
{
	int pair[2];
	pid_t guard;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
		return fail_errno(error, "cannot start a process to look after the VMs");
	guard = fork();
	if (guard == 0) {
		detach(pair[1]);
		if (boots)
			see_to_boot(settings, names, pair[1]);
		poll(&(struct pollfd){ pair[1], POLLIN, 0 }, 1, -1);
		end_family(settings, names, pair[1]);
	}
	if (guard < 0) {
		error_set_errno(error, "cannot start a process to look after the VMs");
		fd_close(&pair[0]);
	}
	close(pair[1]);
	return pair[0];
}
