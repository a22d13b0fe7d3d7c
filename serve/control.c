#include "control.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/checks.h"
#include "family/home.h"
#include "memory.h"
#include "protocol/control.h"
#include "protocol/json_message.h"

/* There is one request at a time, and its reply is small. */
static void take_reply(struct bufferevent *stream, void *context)
{
	struct evbuffer *input = bufferevent_get_input(stream);
	struct control *control = context;
	struct message_header header;
	json_t *reply = NULL;

	if (evbuffer_copyout(input, &header, sizeof(header)) != sizeof(header))
		return;
	if (header.type == MESSAGE_JSON && header.size <= REQUEST_MAX_BYTES) {
		const char *message = (char *)evbuffer_pullup(input, (ssize_t)(sizeof(header) + header.size));

		if (!message)
			return;
		reply = json_loadb(message + sizeof(header), header.size, 0, NULL);
	}
	evbuffer_drain(input, evbuffer_get_length(input));
	control->on_reply(control, reply);
	json_decref(reply);
}

static void take_end(struct bufferevent *stream, short events, void *context)
{
	struct control *control = context;

	(void)stream, (void)events;
	control_close(control);
	control->on_end(control);
}

int control_open(struct control *control, struct event_base *base, int home, const char *name,
                 struct error *error)
{
	int fd = home_connect(home, name, SOCKET_SUFFIX);

	if (fd < 0)
		return fail_errno(error, "cannot connect to '%s'", name);
	if (!check_process_is_of_family(fd, control->pid)) {
		close(fd);
		return fail(error, "'%s' has ended, or its source gave a pid that is not its own", name);
	}
	control->stream = must_have(bufferevent_socket_new(base, fd, BEV_OPT_CLOSE_ON_FREE));
	bufferevent_setcb(control->stream, take_reply, NULL, take_end, control);
	bufferevent_enable(control->stream, EV_READ);
	return 0;
}

void control_close(struct control *control)
{
	if (control->stream)
		bufferevent_free(control->stream);
	control->stream = NULL;
}

/* A request fits the socket's buffer, so this fails only for a VM whose end is about to be read. */
static void send_now(const struct control *control, const void *message, size_t size)
{
	if (control->stream)
		send(bufferevent_getfd(control->stream), message, size, MSG_NOSIGNAL);
}

void control_call(struct control *control, json_t *request)
{
	size_t size;
	void *message = must_have(json_message_encode(request, &size));

	send_now(control, message, size);
	free(message);
}

void control_stop_vm(struct control *control)
{
	send_now(control, &(struct message_header){ MESSAGE_STOP, 0 }, sizeof(struct message_header));
}

void control_kill_vm(const struct control *control)
{
	if (control->stream && check_process_is_of_family(bufferevent_getfd(control->stream), control->pid))
		kill(control->pid, SIGKILL);
}

const char *control_refusal(const json_t *reply)
{
	if (!json_is_object(reply))
		return "its reply makes no sense";
	return json_string_value(json_object_get(reply, "error"));
}
