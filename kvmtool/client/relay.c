#include "client/relay.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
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

static const int signals[] = { SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM };
static volatile sig_atomic_t caught;

void relay_signals(sigset_t *set)
{
	struct sigaction action;

	sigemptyset(set);
	/* One that the caller ignores, as nohup does, stays ignored. */
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(set, signals[i]);
}

static void note_signal(int signal)
{
	caught = signal;
}

/* Without SA_RESTART, so that a signal also ends a write to a terminal that has stopped taking output. */
static void handle_signals(const sigset_t *set, void (*handler)(int))
{
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (sigismember(set, signals[i]))
			sigaction(signals[i], &(struct sigaction){ .sa_handler = handler }, NULL);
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

	if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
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
	char wake_ups[PIPE_BUF];
	ssize_t count = recv(socket, wake_ups, sizeof(wake_ups), MSG_DONTWAIT);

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
	if (relay->cursor - from <= session->out_size)
		return;
	relay->lost_output = true;
	diag(DIAG_WARNING, DIAG_WARNING, "%" PRIu64 " bytes of console output were not read in time",
	     relay->cursor - from - session->out_size);
}

static void write_output(struct session *session)
{
	ssize_t count = write(STDOUT_FILENO, session->out, session->out_size);

	if (count >= 0) {
		drop_front(session->out, &session->out_size, count);
	} else if (errno != EAGAIN && errno != EINTR) {
		if (errno != EPIPE)
			diag(DIAG_WARNING, DIAG_WARNING, "cannot write to stdout: %s; see lkvm logs",
			     strerror(errno));
		session->relay->output = false;
		session->out_size = 0;
	}
}

static int take_turn(struct session *session, const sigset_t *set)
{
	struct relay *relay = session->relay;
	bool wants_input = relay->input && !session->vm_ended &&
	                   (session->terminal || session->in_size < sizeof(session->in));
	struct pollfd fds[] = {
		{ session->vm_ended ? -1 : relay->socket, session->in_size ? POLLIN | POLLOUT : POLLIN, 0 },
		{ session->out_size ? STDOUT_FILENO : -1, POLLOUT, 0 },
		{ wants_input ? STDIN_FILENO : -1, POLLIN, 0 },
	};
	sigset_t unblocked;

	if (!caught && session->vm_ended && !session->out_size)
		return RELAY_VM_ENDED;
	sigprocmask(SIG_BLOCK, set, &unblocked);
	if (!caught)
		ppoll(fds, ARRAY_SIZE(fds), NULL, &unblocked);
	sigprocmask(SIG_UNBLOCK, set, NULL);
	if (fds[0].revents)
		talk_to_vm(session);
	if (caught)
		return RELAY_SIGNALLED;
	if (fds[1].revents)
		write_output(session);
	return fds[2].revents ? read_input(session) : GO_ON;
}

enum relay_end relay_run(struct relay *relay)
{
	struct session session = { .relay = relay };
	struct termios saved;
	sigset_t set;
	int end;

	relay_signals(&set);
	handle_signals(&set, note_signal);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	session.terminal = take_terminal(relay, &saved);
	do {
		read_log(&session);
		end = take_turn(&session, &set);
	} while (end == GO_ON);
	sigprocmask(SIG_BLOCK, &set, NULL);
	handle_signals(&set, SIG_DFL);
	relay->signal = caught;
	/* Keys typed just before Ctrl-A d are still the guest's. */
	if (end == RELAY_DETACHED)
		talk_to_vm(&session);
	if (session.terminal)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	return caught ? RELAY_SIGNALLED : end;
}
