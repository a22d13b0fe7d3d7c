#include "control.h"

#include <errno.h>
#include <signal.h>

#include "client/checks.h"
#include "memory.h"

/* The server holds a reply from each of its VMs, and trusts none of them. */
enum { MOST_REPLY_BYTES = 64 << 10 };

static void take_input(evutil_socket_t fd, short events, void *context)
{
	struct control *control = context;
	json_t *reply = NULL;
	struct error error;
	const int result =
		client_read_reply(&control->client, &control->reply, MOST_REPLY_BYTES, &reply, &error);

	(void)fd, (void)events;
	if (result > 0 || (result < 0 && error.code == EPROTO)) {
		control->on_reply(control, reply);
		json_decref(reply);
	} else if (result < 0) {
		control_close(control);
		control->on_end(control);
	}
}

int control_open(struct control *control, struct event_base *base, int home, const char *name,
                 struct error *error)
{
	control->client = (struct client){ home_connect(home, name, SOCKET_SUFFIX), 0, name };
	if (control->client.fd < 0)
		return fail_errno(error, "cannot connect to '%s'", name);
	if (!check_process_is_of_family(control->client.fd, control->pid)) {
		client_close(&control->client);
		return fail(error, "'%s' has ended, or its source gave a pid that is not its own", name);
	}
	control->input =
		must_have(event_new(base, control->client.fd, EV_READ | EV_PERSIST, take_input, control));
	return event_add(control->input, NULL);
}

void control_close(struct control *control)
{
	if (!control->input)
		return;
	event_free(control->input);
	control->input = NULL;
	client_close(&control->client);
	free(control->reply.text);
}

/* A request fits the socket's buffer, so sending fails only for a VM whose end is about to be read. */
void control_call(struct control *control, json_t *request)
{
	if (control->input)
		client_send(&control->client, request, &(struct error){ 0 });
	else
		json_decref(request);
}

void control_stop_vm(struct control *control)
{
	if (control->input)
		client_tell(&control->client, MESSAGE_STOP, &(struct error){ 0 });
}

void control_kill_vm(const struct control *control)
{
	if (control->input && check_process_is_of_family(control->client.fd, control->pid))
		kill(control->pid, SIGKILL);
}

const char *control_refusal(const json_t *reply)
{
	return json_is_object(reply) ? client_refusal(reply) : "its reply makes no sense";
}
