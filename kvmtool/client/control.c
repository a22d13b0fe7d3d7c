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

int client_open(struct client *client, int home, const char *name, int timeout_ms, struct error *error)
{
	*client = (struct client){ -1, timeout_ms, name };
	if (name_check(name, error) < 0)
		return -1;
	client->fd = home_connect_or_delete(home, name, SOCKET_SUFFIX);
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

static int await_input(const struct client *client, struct error *error)
{
	return PERSIST(poll(&(struct pollfd){ client->fd, POLLIN, 0 }, 1, client->timeout_ms)) > 0
	               ? 0
	               : fail_unresponsive(client, error);
}

/* Returns 1 once `size` bytes are there, and 0 if more are to come. */
static int read_more(const struct client *client, void *bytes, size_t size, size_t *done, struct error *error)
{
	while (*done < size) {
		const ssize_t count = PERSIST(read(client->fd, (char *)bytes + *done, size - *done));

		if (count <= 0)
			return count < 0 && errno == EAGAIN ? 0 : fail_ended(client, error);
		*done += count;
	}
	return 1;
}

static int receive_all(const struct client *client, void *bytes, size_t size, struct error *error)
{
	size_t done = 0;
	int result = 0;

	while (result == 0)
		result = await_input(client, error) < 0 ? -1 : read_more(client, bytes, size, &done, error);
	return result < 0 ? -1 : 0;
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

int client_change_state_of(int home, const char *name, enum message_type type, struct error *error)
{
	struct client client;
	int32_t before = 0;
	const bool failed = client_open(&client, home, name, PATIENCE_MS, error) < 0 ||
	                    client_change_state(&client, type, &before, error) < 0;

	client_close(&client);
	return failed ? -1 : before == STATE_PAUSED ? STATE_PAUSED : STATE_RUNNING;
}

static int fail_nonsense(const struct client *client, struct error *error)
{
	error_set(error, "'%s' sent a reply that makes no sense; see that this lkvm started it",
	          client->name);
	return fail_as(error, EPROTO);
}

static int read_reply(const struct client *client, struct partial_reply *part, size_t most_bytes,
                      json_t **reply, struct error *error)
{
	const struct message_header *header = &part->header;
	int result = read_more(client, &part->header, sizeof(*header), &part->header_done, error);

	if (result <= 0)
		return result;
	if (!part->text && header->type == MESSAGE_JSON && header->size <= most_bytes)
		part->text = malloc(header->size + 1);
	if (!part->text)
		return fail_nonsense(client, error);
	result = read_more(client, part->text, header->size, &part->text_done, error);
	if (result <= 0)
		return result;
	*reply = json_loadb(part->text, header->size, 0, NULL);
	return *reply ? 1 : fail_nonsense(client, error);
}

int client_read_reply(const struct client *client, struct partial_reply *part, size_t most_bytes,
                      json_t **reply, struct error *error)
{
	const int result = read_reply(client, part, most_bytes, reply, error);

	if (result != 0) {
		free(part->text);
		*part = (struct partial_reply){ 0 };
	}
	return result;
}

json_t *client_await_reply(const struct client *client, struct error *error)
{
	struct partial_reply part = { 0 };
	json_t *reply = NULL;

	while (await_input(client, error) == 0 &&
	       client_read_reply(client, &part, REPLY_MAX_BYTES, &reply, error) == 0)
		continue;
	free(part.text);
	return reply;
}

const char *client_refusal(const json_t *reply)
{
	return json_string_value(json_object_get(reply, "error"));
}

int client_send(const struct client *client, json_t *request, struct error *error)
{
	size_t size;
	void *message = json_message_encode(request, &size);
	const int result = message ? send_all(client, message, size, error)
	                           : fail_errno(error, "cannot make the request");

	free(message);
	return result;
}

json_t *client_call(const struct client *client, json_t *request, struct error *error)
{
	json_t *reply = client_send(client, request, error) < 0 ? NULL : client_await_reply(client, error);
	const char *refusal = client_refusal(reply);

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
