#include "cli/relay.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/util.h"
#include "family/record.h"

enum { ESCAPE_KEY = 1, GO_ON = -1, INPUT_SIZE = 64 << 10 };

struct session {
	struct relay *relay;
	bool terminal, escaped, vm_ended;
	char in[INPUT_SIZE], out[PIPE_BUF];
	size_t in_size, out_size;
};

void relay_signals(sigset_t *set)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM };
	struct sigaction action;

	sigemptyset(set);
	/* One that the caller ignores, as nohup does, stays ignored. */
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(set, signals[i]);
}

void die_by_signal(int signal)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, signal);
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	_exit(EXIT_SIGNAL_BASE + signal);
}

/* A background job leaves the terminal alone, since touching it would stop the job. */
static bool take_terminal(struct relay *relay, struct termios *saved)
{
	pid_t foreground = tcgetpgrp(STDIN_FILENO);
	struct termios raw;

	if (foreground > 0 && foreground != getpgrp())
		relay->input = false;
	if (!relay->input || tcgetattr(STDIN_FILENO, saved) < 0)
		return false;
	raw = *saved;
	cfmakeraw(&raw);
	raw.c_oflag = saved->c_oflag;
	return tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
}

static void drop_front(char *buffer, size_t *size, size_t count)
{
	*size -= count;
	memmove(buffer, buffer + count, *size);
}

/* Keys are read even if the guest takes none, so that Ctrl-A x always works. */
static int read_input(struct session *session)
{
	char keys[PIPE_BUF];
	size_t room = sizeof(session->in) - session->in_size;
	ssize_t count = read(STDIN_FILENO, keys, session->terminal ? sizeof(keys) : MIN(sizeof(keys), room));

	if (count == 0 || (count < 0 && errno != EAGAIN))
		session->relay->input = false;
	for (ssize_t i = 0; i < count; i++) {
		bool escaped = session->escaped;

		session->escaped = session->terminal && !escaped && keys[i] == ESCAPE_KEY;
		if (escaped && keys[i] == 'x')
			return RELAY_STOP_KEY;
		if (escaped && keys[i] == 'd' && session->relay->can_detach)
			return RELAY_DETACHED;
		if (!session->escaped && session->in_size < sizeof(session->in))
			session->in[session->in_size++] = keys[i];
	}
	return GO_ON;
}

static void talk_to_vm(struct session *session)
{
	int socket = session->relay->socket;
	char bells[PIPE_BUF];
	ssize_t count = recv(socket, bells, sizeof(bells), MSG_DONTWAIT);

	session->vm_ended = count == 0 || (count < 0 && errno != EAGAIN);
	if (session->in_size &&
	    (count = send(socket, session->in, session->in_size, MSG_DONTWAIT | MSG_NOSIGNAL)) > 0)
		drop_front(session->in, &session->in_size, count);
}

static void read_log(struct session *session)
{
	struct relay *relay = session->relay;
	uint64_t from = relay->cursor;

	if (!relay->output || session->out_size)
		return;
	session->out_size = log_read(relay->record, &relay->cursor, session->out, sizeof(session->out));
	if (relay->cursor - from > session->out_size)
		diag(DIAG_WARNING, DIAG_WARNING, "%" PRIu64 " bytes of console output were not read in time",
		     relay->cursor - from - session->out_size);
}

static void write_output(struct session *session)
{
	ssize_t count = write(STDOUT_FILENO, session->out, session->out_size);

	if (count >= 0) {
		drop_front(session->out, &session->out_size, count);
	} else if (errno != EAGAIN) {
		if (errno != EPIPE)
			diag(DIAG_WARNING, DIAG_WARNING, "cannot write to stdout: %s; see lkvm logs",
			     strerror(errno));
		session->relay->output = false;
		session->out_size = 0;
	}
}

static int take_turn(struct session *session, int signals)
{
	struct relay *relay = session->relay;
	bool wants_input = relay->input && !session->vm_ended &&
	                   (session->terminal || session->in_size < sizeof(session->in));
	struct pollfd fds[] = {
		{ signals, POLLIN, 0 },
		{ session->vm_ended ? -1 : relay->socket, session->in_size ? POLLIN | POLLOUT : POLLIN, 0 },
		{ session->out_size ? STDOUT_FILENO : -1, POLLOUT, 0 },
		{ wants_input ? STDIN_FILENO : -1, POLLIN, 0 },
	};
	struct signalfd_siginfo signal;

	if (session->vm_ended && !session->out_size)
		return RELAY_VM_ENDED;
	poll(fds, ARRAY_SIZE(fds), -1);
	if (fds[0].revents && read(signals, &signal, sizeof(signal)) > 0) {
		relay->signal = (int)signal.ssi_signo;
		return RELAY_SIGNALLED;
	}
	if (fds[1].revents)
		talk_to_vm(session);
	if (fds[2].revents)
		write_output(session);
	return fds[3].revents ? read_input(session) : GO_ON;
}

enum relay_end relay_run(struct relay *relay)
{
	struct session session = { .relay = relay };
	struct termios saved;
	int signals, end;
	sigset_t set;

	relay_signals(&set);
	signals = signalfd(-1, &set, SFD_CLOEXEC);
	if (signals < 0)
		die(EXIT_FATAL, "cannot watch for signals: %s; raise the limit on open files",
		    strerror(errno));
	session.terminal = take_terminal(relay, &saved);
	do {
		read_log(&session);
		end = take_turn(&session, signals);
	} while (end == GO_ON);
	if (session.terminal)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	close(signals);
	return end;
}
