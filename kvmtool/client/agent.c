#include "client/agent.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "family/home.h"

enum { GENERATION_SHIFT = 20, GENERATION_MASK = 1023 };

static int fail_with(const struct agent *agent, int code, const char *what, struct error *error)
{
	error_set(error, "the agent in '%s' %s", agent->name, what);
	error->code = code;
	return -1;
}

static int fail_closed(const struct agent *agent, struct error *error)
{
	return fail_with(agent, ECONNRESET, "closed the connection early; see lkvm logs", error);
}

static int fail_late(const struct agent *agent, struct error *error)
{
	return fail_with(agent, ETIMEDOUT, "does not answer; see lkvm logs", error);
}

static int fail_nonsense(const struct agent *agent, struct error *error)
{
	return fail_with(agent, EPROTO, "sent what makes no sense; rebuild its image with this lkvm", error);
}

/* To be called when a send or a receive has failed. Returns 0 if it is worth another try. */
static int await(const struct agent *agent, short events, struct error *error)
{
	int64_t left = agent->deadline - now_ns();

	if (errno != EAGAIN && errno != EINTR)
		return fail_closed(agent, error);
	if (left <= 0)
		return fail_late(agent, error);
	poll(&(struct pollfd){ agent->fd, events, 0 }, 1, (int)MIN(left / 1000000 + 1, INT_MAX));
	return 0;
}

static int send_parts(const struct agent *agent, struct iovec *parts, size_t count, struct error *error)
{
	while (count) {
		ssize_t sent = sendmsg(agent->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = count },
		                       MSG_NOSIGNAL);

		if (sent < 0 && await(agent, POLLOUT, error) < 0)
			return -1;
		for (; count && sent >= (ssize_t)parts->iov_len; parts++, count--)
			sent -= (ssize_t)parts->iov_len;
		if (count && sent > 0)
			*parts = (struct iovec){ (char *)parts->iov_base + sent, parts->iov_len - sent };
	}
	return 0;
}

static int receive_all(const struct agent *agent, void *bytes, size_t size, struct error *error)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = read(agent->fd, (char *)bytes + done, size - done);

		if (count == 0)
			return fail_closed(agent, error);
		if (count < 0 && await(agent, POLLIN, error) < 0)
			return -1;
		done += MAX(count, 0);
	}
	return 0;
}

size_t agent_write_opening(char opening[AGENT_OPENING_MAX], enum agent_frame type, size_t size)
{
	const struct agent_header header = { type, size };
	const int length = sprintf(opening, "CONNECT %d\n", AGENT_PORT);

	memcpy(opening + length, &header, sizeof(header));
	return length + sizeof(header);
}

int agent_parse_greeting(const char *bytes, size_t size, int *generation)
{
	const char *end = memchr(bytes, '\n', MIN(size, AGENT_GREETING_MAX));

	if (!end)
		return size < AGENT_GREETING_MAX ? 0 : -1;
	if (end - bytes <= 3 || memcmp(bytes, "OK ", 3) != 0 || !isdigit((unsigned char)bytes[3]))
		return -1;
	*generation = (int)(strtoul(bytes + 3, NULL, 10) >> GENERATION_SHIFT & GENERATION_MASK);
	return (int)(end + 1 - bytes);
}

bool agent_parse_error(const char *name, uint32_t type, const char *bytes, size_t size, struct error *error)
{
	int32_t code;

	if (type != AGENT_ERROR || size < sizeof(code))
		return false;
	memcpy(&code, bytes, sizeof(code));
	error_set(error, "in '%s': %.*s", name, (int)(size - sizeof(code)), bytes + sizeof(code));
	error->code = code;
	return true;
}

static int receive_greeting(const struct agent *agent, struct error *error)
{
	char line[AGENT_GREETING_MAX];
	int result = 0, generation = 0;

	for (size_t size = 0; result == 0; size++) {
		if (receive_all(agent, &line[size], 1, error) < 0)
			return -1;
		result = agent_parse_greeting(line, size + 1, &generation);
	}
	return result < 0 ? fail_nonsense(agent, error) : generation;
}

static int fail_to_connect(const struct agent *agent, struct error *error)
{
	if (errno == EAGAIN)
		return fail_with(agent, ETIMEDOUT, "has too many clients waiting; try again", error);
	if (errno == ENOENT || errno == ECONNREFUSED)
		return fail_with(agent, ENOENT, "cannot be reached; boot the VM without --no-vsock", error);
	return fail_errno(error, "cannot connect to '%s'", agent->name);
}

int agent_open(struct agent *agent, int home, enum agent_frame type, const void *request, size_t size,
               struct error *error)
{
	char opening[AGENT_OPENING_MAX];
	struct iovec parts[] = { { opening, agent_write_opening(opening, type, size) },
		                 { (void *)request, size } };
	int generation;

	agent->fd = home_connect(home, agent->name, VSOCK_SUFFIX);
	if (agent->fd < 0)
		return fail_to_connect(agent, error);
	if (send_parts(agent, parts, ARRAY_SIZE(parts), error) == 0 &&
	    (generation = receive_greeting(agent, error)) >= 0)
		return generation;
	fd_close(&agent->fd);
	if (error->code == ECONNRESET)
		fail_with(agent, ECONNREFUSED,
		          "is not running; boot an image that has it, and wait for it with lkvm run --daemon",
		          error);
	return -1;
}

int agent_send(const struct agent *agent, enum agent_frame type, const void *bytes, size_t size,
               struct error *error)
{
	struct agent_header header = { type, size };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)bytes, size } };

	return send_parts(agent, parts, ARRAY_SIZE(parts), error);
}

int agent_receive(const struct agent *agent, struct agent_message *message, struct error *error)
{
	struct agent_header header;

	if (receive_all(agent, &header, sizeof(header), error) < 0)
		return -1;
	if (header.size > AGENT_MAX_FRAME)
		return fail_nonsense(agent, error);
	message->type = header.type;
	message->size = header.size;
	message->bytes[header.size] = '\0';
	return receive_all(agent, message->bytes, header.size, error);
}

int agent_reject(const struct agent *agent, const struct agent_message *message, struct error *error)
{
	if (!agent_parse_error(agent->name, message->type, message->bytes, message->size, error))
		return fail_nonsense(agent, error);
	if (strstr(error->text, "does not know the record 'user="))
		return fail_with(agent, EOPNOTSUPP, "is too old for this; build its image again", error);
	return -1;
}

static int await_result(const struct agent *agent, struct error *error)
{
	struct agent_message answer;
	uint32_t unused;

	while (agent_receive(agent, &answer, error) == 0) {
		if (answer.type != AGENT_DATA && answer.type != AGENT_STDERR)
			return agent_result(agent, &answer, &unused, error);
		if (now_ns() > agent->deadline)
			return fail_late(agent, error);
	}
	return -1;
}

int agent_call(struct agent *agent, int home, enum agent_frame type, const void *request, size_t size,
               struct error *error)
{
	const int result =
		agent_open(agent, home, type, request, size, error) < 0 ? -1 : await_result(agent, error);

	fd_close(&agent->fd);
	return result;
}

int agent_result(const struct agent *agent, const struct agent_message *message, uint32_t *result,
                 struct error *error)
{
	if (message->type != AGENT_DONE || message->size != sizeof(*result))
		return agent_reject(agent, message, error);
	memcpy(result, message->bytes, sizeof(*result));
	return 0;
}
