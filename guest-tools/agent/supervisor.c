#include "supervisor.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#include "hand_over.h"
#include "spawn.h"

/*
 * Output that no client has been sent holds the process up once there is this much, as a full pipe would. The
 * rest of the ring is for what its pipes hold when it ends.
 */
enum { MAX_UNSENT = JOURNAL_RING_SIZE - LAST_OUTPUT_SIZE - 2 * CHUNK_SIZE };

/* A stream that nobody has asked for in this long no longer holds it up, and loses its oldest bytes. */
enum { READER_PATIENCE_SECONDS = 5 };

enum { MAX_SESSIONS = 256 };
enum { WATCH_LISTENER, WATCH_EXIT, WATCH_INPUT, WATCH_OUTPUT, WATCH_SESSION = WATCH_OUTPUT + 2 };

struct supervisor {
	struct process *process;
	int listener;
	struct session *sessions;
	size_t count;
	time_t wanted_at[2];
};

static time_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec;
}

static void add_session(struct supervisor *supervisor, int client)
{
	struct session *session = supervisor->count < MAX_SESSIONS ? calloc(1, sizeof(*session)) : NULL;

	if (!session) {
		frame_send_error(client, EBUSY, "the process has no room for another of up to %d clients",
		                 MAX_SESSIONS);
		close(client);
		return;
	}
	session->next = supervisor->sessions;
	session->process = supervisor->process;
	session->fd = client;
	supervisor->sessions = session;
	supervisor->count++;
}

static void admit_clients(struct supervisor *supervisor)
{
	for (int worker, client; (worker = accept4(supervisor->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
		client = hand_over_take(worker);
		close(worker);
		if (client >= 0)
			add_session(supervisor, client);
	}
}

/* Returns whether any did something. */
static bool advance_sessions(struct supervisor *supervisor)
{
	bool advanced = false;

	for (struct session **link = &supervisor->sessions, *session; (session = *link);) {
		for (int stream = 0; stream < 2; stream++)
			if (session_wants(session, stream))
				supervisor->wanted_at[stream] = now();
		advanced |= session_advance(session);
		if (session->fd >= 0) {
			link = &session->next;
			continue;
		}
		*link = session->next;
		supervisor->count--;
		free(session);
	}
	return advanced;
}

static size_t take_output(struct process *process, int stream)
{
	static char bytes[CHUNK_SIZE];
	int *fd = &process->command.outputs[stream];
	const ssize_t size = *fd < 0 ? 0 : read(*fd, bytes, sizeof(bytes));

	if (size > 0) {
		journal_append(&process->journal, stream, bytes, size);
		return size;
	}
	if (*fd >= 0 && (size == 0 || errno != EAGAIN)) {
		close(*fd);
		*fd = -1;
	}
	return 0;
}

/* The status comes last, so that whoever sees it can have all the output. */
static void take_exit(struct process *process)
{
	const int status = command_reap(&process->command);
	int32_t *published = &process->journal.head->process.status;

	if (status < 0 || *published != AGENT_RUNNING)
		return;
	for (int stream = 0; stream < 2; stream++)
		for (size_t total = 0, size = 1; size && total < LAST_OUTPUT_SIZE; total += size)
			size = take_output(process, stream);
	command_close_input(&process->command);
	*published = exit_status(status);
}

static bool is_held_up(const struct supervisor *supervisor, int stream)
{
	const struct process *process = supervisor->process;

	return process->journal.head->streams[stream].end - process->streams[stream].sent >= MAX_UNSENT &&
	       now() - supervisor->wanted_at[stream] <= READER_PATIENCE_SECONDS;
}

static void take_turn(struct supervisor *supervisor)
{
	struct process *process = supervisor->process;
	struct command *command = &process->command;
	const bool advanced = advance_sessions(supervisor);
	const bool is_feeding = process->writer && process->writer->state == SESSION_FEEDING;
	struct pollfd watches[WATCH_SESSION + MAX_SESSIONS] = {
		[WATCH_LISTENER] = { supervisor->listener, POLLIN, 0 },
		[WATCH_EXIT] = { command->exits, POLLIN, 0 },
		[WATCH_INPUT] = { is_feeding ? command->input : -1, POLLOUT, 0 },
	};
	bool must_probe = supervisor->sessions;
	nfds_t count = WATCH_SESSION;

	for (int stream = 0; stream < 2; stream++) {
		const bool held_up = is_held_up(supervisor, stream);

		watches[WATCH_OUTPUT + stream] =
			(struct pollfd){ held_up ? -1 : command->outputs[stream], POLLIN, 0 };
		must_probe |= held_up;
	}
	for (const struct session *session = supervisor->sessions; session; session = session->next)
		watches[count++] = (struct pollfd){ session->fd, session_events(session), 0 };
	poll(watches, count, advanced ? 0 : must_probe ? PROBE_MS : -1);
	if (watches[WATCH_LISTENER].revents)
		admit_clients(supervisor);
	if (watches[WATCH_INPUT].revents & POLLHUP)
		command_close_input(command);
	for (int stream = 0; stream < 2; stream++)
		if (watches[WATCH_OUTPUT + stream].revents)
			take_output(process, stream);
	if (watches[WATCH_EXIT].revents)
		take_exit(process);
}

void supervise(struct process *process, int listener, int client)
{
	struct supervisor supervisor = { process, listener, .wanted_at = { now(), now() } };
	const int *outputs = process->command.outputs;

	if (client >= 0)
		add_session(&supervisor, client);
	while (process->journal.head->process.status == AGENT_RUNNING || outputs[0] >= 0 || outputs[1] >= 0)
		take_turn(&supervisor);
	if (listener >= 0) {
		/* This refuses later workers, which then serve their clients from the journal. */
		shutdown(listener, SHUT_RD);
		admit_clients(&supervisor);
		close(listener);
		supervisor.listener = -1;
		journal_finish(&process->journal);
	}
	while (supervisor.sessions)
		take_turn(&supervisor);
}
