#include "client/control.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "protocol/json_message.h"

static int fail_as(struct error *error, int code)
{
	error->code = code;
	return -1;
}

static int fail_ended(const struct client *client, struct error *error)
{
	error_set(error, "'%s' ended before it answered; see lkvm list --ended", client->name);
	return fail_as(error, ENOENT);
}

static int fail_unresponsive(const struct client *client, struct error *error)
{
	error_set(error, "'%s' does not answer; see whether its process is stopped, or kill it",
	          client->name);
	return fail_as(error, ETIMEDOUT);
}

/* A keeper holds the lock from bind to listen, so a refusal under the lock is final. */
static int connect_or_delete(int home, const char *name)
{
	int fd = home_connect(home, name, SOCKET_SUFFIX), code;

	if (fd >= 0 || errno != ECONNREFUSED)
		return fd;
	home_lock(home);
	fd = home_connect(home, name, SOCKET_SUFFIX);
	code = errno;
	if (fd < 0 && code == ECONNREFUSED) {
		unlinkat(home, home_file(name, SOCKET_SUFFIX).text, 0);
		unlinkat(home, home_file(name, VSOCK_SUFFIX).text, 0);
	}
	home_unlock(home);
	errno = code;
	return fd;
}

int client_open(struct client *client, int home, const char *name, int timeout_ms, struct error *error)
{
	*client = (struct client){ -1, timeout_ms, name };
	if (name_check(name, error) < 0)
		return -1;
	client->fd = connect_or_delete(home, name);
	if (client->fd >= 0)
		return 0;
	if (errno == EAGAIN)
		return fail_unresponsive(client, error);
	if (errno != ENOENT && errno != ECONNREFUSED)
		return fail_errno(error, "cannot connect to '%s'", name);
	error_set(error, "no live VM is named '%s'; see lkvm list", name);
	return fail_as(error, ENOENT);
}

struct scan {
	void (*visit)(const char *name, void *context);
	void *context;
};

static void visit_if_valid(const char *name, void *context)
{
	const struct scan *scan = context;
	struct error ignored;

	if (name_check(name, &ignored) == 0)
		scan->visit(name, scan->context);
}

int client_scan(int home, void (*visit)(const char *name, void *context), void *context, struct error *error)
{
	return home_scan(home, SOCKET_SUFFIX, visit_if_valid, &(struct scan){ visit, context }, error);
}

void client_close(struct client *client)
{
	fd_close(&client->fd);
}

/* Requests are far smaller than a socket's buffer. */
static int send_all(const struct client *client, const void *bytes, size_t size, struct error *error)
{
	return PERSIST(send(client->fd, bytes, size, MSG_NOSIGNAL)) == (ssize_t)size
	               ? 0
	               : fail_ended(client, error);
}

static int receive_all(const struct client *client, void *bytes, size_t size, struct error *error)
{
	for (size_t done = 0; done < size;) {
		struct pollfd socket = { client->fd, POLLIN, 0 };
		ssize_t count;

		if (PERSIST(poll(&socket, 1, client->timeout_ms)) <= 0)
			return fail_unresponsive(client, error);
		count = read(client->fd, (char *)bytes + done, size - done);
		if (count <= 0)
			return fail_ended(client, error);
		done += count;
	}
	return 0;
}

int client_tell(const struct client *client, enum message_type type, struct error *error)
{
	struct message_header header = { type, 0 };

	return send_all(client, &header, sizeof(header), error);
}

int client_ask(const struct client *client, enum message_type type, int32_t *reply, struct error *error)
{
	return client_tell(client, type, error) < 0 ? -1 : receive_all(client, reply, sizeof(*reply), error);
}

/* A VM serves a connection in order, so the second answer shows that the message has taken effect. */
int client_change_state(const struct client *client, enum message_type type, int32_t *before,
                        struct error *error)
{
	int32_t after;

	if (client_ask(client, MESSAGE_STATE, before, error) < 0 || client_tell(client, type, error) < 0)
		return -1;
	if (client_ask(client, MESSAGE_STATE, &after, error) < 0)
		return -1;
	return after == STATE_PAUSED ? STATE_PAUSED : STATE_RUNNING;
}

static json_t *receive_json(const struct client *client, struct error *error)
{
	struct message_header header;
	json_t *reply = NULL;
	char *text = NULL;

	if (receive_all(client, &header, sizeof(header), error) < 0)
		return NULL;
	error_set(error, "'%s' sent a reply that makes no sense; see that this lkvm started it",
	          client->name);
	if (header.type == MESSAGE_JSON && header.size <= REPLY_MAX_BYTES)
		text = malloc(header.size + 1);
	if (text && receive_all(client, text, header.size, error) == 0)
		reply = json_loadb(text, header.size, 0, NULL);
	free(text);
	return reply;
}

json_t *client_call(const struct client *client, json_t *request, struct error *error)
{
	size_t size;
	void *message = json_message_encode(request, &size);
	int sent = message ? send_all(client, message, size, error)
	                   : fail_errno(error, "cannot make the request");
	json_t *reply = sent < 0 ? NULL : receive_json(client, error);
	const char *refusal = json_string_value(json_object_get(reply, "error"));

	free(message);
	if (!refusal)
		return reply;
	error_set(error, "%s", refusal);
	json_decref(reply);
	return NULL;
}

int client_await_end(const struct client *client, struct error *error)
{
	char byte;

	while (receive_all(client, &byte, 1, error) == 0)
		continue;
	return error->code == ENOENT ? 0 : -1;
}

int client_stop(const struct client *client, struct error *error)
{
	return client_tell(client, MESSAGE_STOP, error) < 0 ? -1 : client_await_end(client, error);
}
