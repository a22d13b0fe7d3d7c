#include "preparer.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"

/* It leaves the server's session, since Ctrl-C is for the server to act on. */
static noreturn void prepare(const struct settings *settings, const struct family_names *names, pid_t server,
                             int socket, int owner)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGTERM, SIGCHLD };
	struct preparer_report report = { 0 };

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != server)
		_exit(EXIT_FATAL);
	setsid();
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		signal(signals[i], SIG_DFL);
	fd_close_others((int[]){ socket, owner }, 2);
	report.template = prepare_template(settings, names, owner, &report.error);
	send(socket, &report, sizeof(report), MSG_NOSIGNAL);
	_exit(0);
}

int preparer_start(struct preparer *preparer, const struct settings *settings,
                   const struct family_names *names, struct error *error)
{
	int report[2] = { -1, -1 }, owner[2] = { -1, -1 };
	const pid_t server = getpid();
	pid_t child = -1;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, report) == 0 &&
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, owner) == 0)
		child = fork();
	if (child == 0)
		prepare(settings, names, server, report[1], owner[1]);
	if (child < 0) {
		error_set_errno(error, "cannot start a process to boot the image");
		fd_close(&report[0]);
		fd_close(&owner[0]);
	}
	fd_close(&report[1]);
	fd_close(&owner[1]);
	*preparer = (struct preparer){ report[0], (int)syscall(SYS_pidfd_open, child, 0) };
	return owner[0];
}

void preparer_end(struct preparer *preparer)
{
	syscall(SYS_pidfd_send_signal, preparer->process, SIGKILL, NULL, 0);
	fd_close(&preparer->process);
	fd_close(&preparer->report);
}
