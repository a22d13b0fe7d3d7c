/*
 * Our streams may be shared, so they cannot be made non-blocking. A thread for each direction does the
 * waiting, which leaves the first one free for signals and the deadline.
 */
#include "client/exec_streams.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/util.h"
#include "client/relay.h"

#define SIGNAL_GRACE_NS (2 * NS_PER_SECOND)
#define SIGNAL_FINISHED SIGRTMIN

enum { INPUT_SIZE = 64 << 10 };

struct streams {
	struct agent agent;
	pthread_mutex_t sending;
	pthread_t first;
	int64_t first_asked;  /* when the first SIGINT or SIGTERM came */
	atomic_bool finished; /* `outcome` is set */
	struct streams_outcome outcome;
	struct agent_message message;
};

struct winsize streams_window_size(void)
{
	struct winsize size;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
			return size;
	return (struct winsize){ .ws_row = 24, .ws_col = 80 };
}

static struct timespec as_timespec(int64_t ns)
{
	return (struct timespec){ ns / NS_PER_SECOND, ns % NS_PER_SECOND };
}

/* The caller may have handed us a stream that does not block. */
static bool can_retry(int fd, short events)
{
	return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd){ fd, events, 0 }, 1, -1) != 0);
}

/* A failure to send is left to the receiving side to explain. */
static void *copy_input(void *context)
{
	struct streams *streams = context;
	char bytes[INPUT_SIZE];
	struct error ignored;
	ssize_t count;
	int result;

	do {
		while ((count = read(STDIN_FILENO, bytes, sizeof(bytes))) < 0 &&
		       can_retry(STDIN_FILENO, POLLIN))
			continue;
		if (count < 0 && errno != EIO)
			diag(DIAG_WARNING, DIAG_WARNING, "cannot read stdin: %m");
		pthread_mutex_lock(&streams->sending);
		result = agent_send(&streams->agent, AGENT_DATA, bytes, MAX(count, 0), &ignored);
		pthread_mutex_unlock(&streams->sending);
	} while (count > 0 && result == 0);
	return NULL;
}

static int write_output(const struct agent_message *message, struct error *error)
{
	int fd = message->type == AGENT_DATA ? STDOUT_FILENO : STDERR_FILENO;

	for (size_t done = 0; done < message->size;) {
		ssize_t count = write(fd, message->bytes + done, message->size - done);

		if (count < 0 && !can_retry(fd, POLLOUT))
			return fail_errno(error, "cannot write to %s",
			                  fd == STDOUT_FILENO ? "stdout" : "stderr");
		done += MAX(count, 0);
	}
	return 0;
}

static struct streams_outcome receive_output(const struct agent *agent, struct agent_message *message)
{
	struct streams_outcome outcome = { .end = STREAMS_FAILED, .signal = SIGPIPE };
	uint32_t status;

	for (;;) {
		if (agent_receive(agent, message, &outcome.error) < 0)
			return outcome;
		if (message->type != AGENT_DATA && message->type != AGENT_STDERR)
			break;
		if (write_output(message, &outcome.error) < 0) {
			outcome.end = outcome.error.code == EPIPE ? STREAMS_SIGNALLED : STREAMS_FAILED;
			return outcome;
		}
	}
	if (agent_result(agent, message, &status, &outcome.error) == 0)
		return (struct streams_outcome){ .end = STREAMS_DONE, .status = (int)MIN(status, UINT8_MAX) };
	outcome.end = message->type == AGENT_ERROR ? STREAMS_REFUSED : STREAMS_FAILED;
	return outcome;
}

static void *copy_output(void *context)
{
	struct streams *streams = context;

	streams->outcome = receive_output(&streams->agent, &streams->message);
	streams->finished = true;
	pthread_kill(streams->first, SIGNAL_FINISHED);
	return NULL;
}

/* Fails if the frame is stuck behind input that the command does not read. */
static int send_urgent(struct streams *streams, enum agent_frame type, const void *bytes, size_t size)
{
	struct agent agent = { streams->agent.fd, streams->agent.name, now_ns() + SIGNAL_GRACE_NS };
	struct timespec deadline = as_timespec(agent.deadline);
	struct error error;
	int result;

	if (pthread_mutex_clocklock(&streams->sending, CLOCK_MONOTONIC, &deadline) != 0)
		return -1;
	result = agent_send(&agent, type, bytes, size, &error);
	pthread_mutex_unlock(&streams->sending);
	return result < 0 && error.code == ETIMEDOUT ? -1 : 0;
}

static void send_window_size(struct streams *streams)
{
	struct winsize window = streams_window_size();
	uint16_t size[] = { window.ws_row, window.ws_col };

	send_urgent(streams, AGENT_RESIZE, size, sizeof(size));
}

/* Hanging up kills it too, but later, and the caller's next command could find its processes alive. */
static void kill_command(struct streams *streams)
{
	const int32_t signal = SIGKILL;
	const struct timespec patience = as_timespec(SIGNAL_GRACE_NS);
	sigset_t finished;

	sigemptyset(&finished);
	sigaddset(&finished, SIGNAL_FINISHED);
	if (send_urgent(streams, AGENT_SIGNAL, &signal, sizeof(signal)) == 0)
		sigtimedwait(&finished, NULL, &patience);
}

/* The agent does not confirm a signal, so a user who sends another after a while is let out anyway. */
static bool is_repeated_signal(struct streams *streams, int signal)
{
	if (signal != SIGINT && signal != SIGTERM)
		return false;
	if (!streams->first_asked)
		streams->first_asked = now_ns();
	return now_ns() - streams->first_asked > SIGNAL_GRACE_NS;
}

static struct streams_outcome pass_signals(struct streams *streams, const sigset_t *signals, int64_t deadline)
{
	while (!streams->finished) {
		int64_t left = deadline - now_ns();
		struct timespec timeout = as_timespec(MIN(left, 3600 * NS_PER_SECOND));
		int32_t signal;

		if (left <= 0) {
			kill_command(streams);
			return (struct streams_outcome){ .end = STREAMS_TIMED_OUT };
		}
		signal = sigtimedwait(signals, NULL, &timeout);
		if (signal < 0 || signal == SIGNAL_FINISHED)
			continue;
		if (signal == SIGWINCH)
			send_window_size(streams);
		else if (is_repeated_signal(streams, signal) ||
		         send_urgent(streams, AGENT_SIGNAL, &signal, sizeof(signal)) < 0)
			return (struct streams_outcome){ .end = STREAMS_SIGNALLED, .signal = signal };
	}
	return streams->outcome;
}

static int start_threads(struct streams *streams, bool input)
{
	struct error ignored;
	pthread_t thread;

	if (!input)
		agent_send(&streams->agent, AGENT_DATA, NULL, 0, &ignored);
	errno = pthread_create(&thread, NULL, copy_output, streams);
	if (!errno && input)
		errno = pthread_create(&thread, NULL, copy_input, streams);
	return errno ? -1 : 0;
}

static void block_signals(sigset_t *signals, bool tty)
{
	relay_signals(signals);
	sigaddset(signals, SIGUSR1);
	sigaddset(signals, SIGUSR2);
	sigaddset(signals, SIGNAL_FINISHED);
	if (tty)
		sigaddset(signals, SIGWINCH);
	pthread_sigmask(SIG_BLOCK, signals, NULL);
}

struct streams_outcome streams_run(const struct agent *agent, const struct streams_config *config)
{
	struct streams *streams = calloc(1, sizeof(*streams)); /* the threads' until the process ends */
	struct streams_outcome outcome = { .end = STREAMS_FAILED };
	struct termios saved, raw;
	bool terminal = config->input && config->tty && tcgetattr(STDIN_FILENO, &saved) == 0;
	sigset_t signals;

	if (!streams)
		die(EXIT_FATAL, "out of memory; free some");
	streams->agent = (struct agent){ agent->fd, agent->name, AGENT_NO_DEADLINE };
	streams->first = pthread_self();
	pthread_mutex_init(&streams->sending, NULL);
	block_signals(&signals, config->tty);
	if (terminal) {
		raw = saved;
		cfmakeraw(&raw);
		tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
	}
	if (start_threads(streams, config->input) == 0)
		outcome = pass_signals(streams, &signals, config->deadline);
	else
		error_set_errno(&outcome.error, "cannot start a thread");
	shutdown(agent->fd, SHUT_RDWR);
	if (terminal)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	relay_signals(&signals);
	sigdelset(&signals, SIGPIPE);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	return outcome;
}
