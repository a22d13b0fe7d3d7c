#include "session.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "descendants.h"

static bool has_ended(const struct process *process)
{
	return process->journal.head->process.status != AGENT_RUNNING;
}

static void hang_up(struct session *session)
{
	struct process *process = session->process;

	if (process->writer == session)
		process->writer = NULL;
	if (process->streams[session->stream].reader == session)
		process->streams[session->stream].reader = NULL;
	close(session->fd);
	session->fd = -1;
}

static void queue(struct session *session, uint32_t type, size_t size)
{
	session->out.header = (struct agent_header){ type, size };
	session->out_size = sizeof(session->out.header) + size;
}

static void queue_status(struct session *session)
{
	const int32_t *status = &session->process->journal.head->process.status;

	memcpy(session->out.bytes, status, sizeof(*status));
	queue(session, AGENT_DONE, sizeof(*status));
	session->state = SESSION_ENDING;
}

/* Queues the stream's next bytes, or first the count of those that were dropped. False if it has none. */
static bool queue_output(struct session *session, int stream)
{
	struct process *process = session->process;
	const struct journal_stream *ring = &process->journal.head->streams[stream];
	uint64_t *offset = &session->offsets[stream];
	size_t size;

	if (*offset < ring->start) {
		memcpy(session->out.bytes, &(uint64_t){ ring->start - *offset }, sizeof(uint64_t));
		queue(session, AGENT_DROPPED, sizeof(uint64_t));
		*offset = ring->start;
		return true;
	}
	size = journal_read(&process->journal, stream, *offset, session->out.bytes, CHUNK_SIZE);
	if (!size)
		return false;
	queue(session, stream ? AGENT_STDERR : AGENT_DATA, size);
	*offset += size;
	process->streams[stream].sent = MAX(process->streams[stream].sent, *offset);
	return true;
}

/* The streams take turns. */
static bool advance_wait(struct session *session)
{
	for (int tries = 0; tries < 2; tries++)
		if (queue_output(session, session->stream ^= 1))
			return true;
	if (has_ended(session->process))
		queue_status(session);
	return session->out_size;
}

static bool advance_read(struct session *session)
{
	struct process *process = session->process;
	const int stream = session->stream;
	struct session **reader = &process->streams[stream].reader;

	if (*reader && *reader != session)
		return false;
	if (!*reader)
		session->offsets[stream] = process->journal.head->streams[stream].unread;
	if (!queue_output(session, stream)) {
		if (!has_ended(process) && process->command.outputs[stream] >= 0)
			return false;
		queue(session, stream ? AGENT_STDERR : AGENT_DATA, 0);
	}
	*reader = session;
	if (session->out.header.type != AGENT_DROPPED)
		session->state = SESSION_LISTENING;
	return true;
}

static void refuse(struct session *session, int code, const char *text)
{
	frame_send_error(session->fd, code, "%s", text);
	hang_up(session);
}

static bool advance_input(struct session *session)
{
	struct process *process = session->process;
	uint32_t *size = &session->in.header.size;
	size_t count = 0;

	if (process->writer && process->writer != session)
		return false;
	process->writer = session;
	if (!session->fed_size)
		*size = command_accept_input(&process->command, session->in.bytes, *size);
	if (*size)
		count = command_feed(&process->command, session->in.bytes + session->fed_size,
		                     *size - session->fed_size);
	session->fed_size += count;
	if (*size && process->command.input < 0)
		refuse(session, EPIPE, "the process has ended, or its input is closed");
	else if (session->fed_size == *size)
		session->state = SESSION_LISTENING;
	return count || !*size;
}

/* Once the command has been reaped its pid may be another's, but what it left running can still be killed. */
static void send_signal(const struct process *process, int number)
{
	if (!has_ended(process))
		kill(-process->command.pid, number);
	if (number == SIGKILL)
		descendants_kill();
}

static void obey(struct session *session)
{
	struct process *process = session->process;
	const uint32_t type = session->in.header.type;
	const bool has_number = session->in.header.size == sizeof(uint32_t);
	const bool is_reader = process->streams[session->stream].reader == session;
	uint32_t number;

	memcpy(&number, session->in.bytes, sizeof(number));
	if (type == AGENT_DONE) {
		if (is_reader)
			process->journal.head->streams[session->stream].unread =
				session->offsets[session->stream];
		queue_status(session);
	} else if (is_reader) {
		refuse(session, EPROTO, "a read must be confirmed first");
	} else if (type == AGENT_DATA) {
		session->fed_size = 0;
		session->state = SESSION_FEEDING;
	} else if (type == AGENT_READ && has_number && number < 2) {
		session->stream = (int)number;
		session->state = SESSION_READING;
	} else if (type == AGENT_WAIT) {
		session->state = SESSION_WAITING;
	} else if (type == AGENT_SIGNAL && has_number && number < NSIG) {
		send_signal(process, (int)number);
	} else if (type == AGENT_RESIZE && has_number) {
		command_resize(&process->command, session->in.bytes);
	} else {
		refuse(session, EPROTO, "a process cannot take this frame");
	}
}

static bool receive(struct session *session)
{
	const int received = frame_receive_part(session->fd, &session->in, &session->in_size);

	if (received > 0)
		obey(session);
	else if (received < 0 && errno == EMSGSIZE)
		refuse(session, EMSGSIZE, "a process cannot take this frame");
	else if (received < 0)
		hang_up(session);
	return received;
}

static bool send_queued(struct session *session)
{
	const ssize_t size = send(session->fd, (char *)&session->out + session->out_sent,
	                          session->out_size - session->out_sent, MSG_DONTWAIT);

	if (size < 0 && errno == EAGAIN)
		return false;
	session->out_sent += MAX(size, 0);
	if (session->out_sent == session->out_size)
		session->out_size = session->out_sent = 0;
	if (size < 0 || (!session->out_size && session->state == SESSION_ENDING))
		hang_up(session);
	return true;
}

bool session_advance(struct session *session)
{
	if (session->fd < 0)
		return false;
	if (session->out_size)
		return send_queued(session);
	if (session->state == SESSION_LISTENING)
		return receive(session);
	if (client_is_gone(session->fd)) {
		hang_up(session);
		return true;
	}
	if (session->state == SESSION_FEEDING)
		return advance_input(session);
	return session->state == SESSION_READING ? advance_read(session) : advance_wait(session);
}

short session_events(const struct session *session)
{
	if (session->out_size)
		return POLLOUT;
	if (session->state == SESSION_LISTENING)
		return POLLIN;
	return 0;
}

bool session_wants(const struct session *session, int stream)
{
	return session->state == SESSION_WAITING || session->process->streams[stream].reader == session ||
	       (session->state == SESSION_READING && session->stream == stream);
}
