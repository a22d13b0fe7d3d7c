#include "relay.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "address.h"
#include "memory.h"

enum { ACKNOWLEDGEMENT_POLL_US = 5000 };

static void watch(struct event *event, bool wanted)
{
	if (wanted)
		event_add(event, NULL);
	else
		event_del(event);
}

static void free_events(struct relay *relay)
{
	event_free(relay->client_in);
	event_free(relay->client_out);
	event_free(relay->guest_in);
	event_free(relay->guest_out);
	event_free(relay->lingering);
}

void relay_close(struct relay *relay)
{
	free_events(relay);
	close(relay->client);
}

static void end(struct relay *relay, enum outcome outcome)
{
	if (outcome == OUTCOME_SERVED)
		socket_set_abortive(relay->client, false);
	relay_close(relay);
	relay->on_end(relay, outcome, &relay->error);
}

/* Input that the guest no longer takes is dropped. The tunnel tells why. */
static void write_guest(struct relay *relay)
{
	ssize_t size = write(relay->tunnel->fd, relay->in + relay->in_sent, relay->in_size - relay->in_sent);

	if (size > 0)
		relay->in_sent += size;
	if (relay->in_sent == relay->in_size || (size < 0 && errno != EAGAIN))
		relay->in_size = relay->in_sent = 0;
	watch(relay->guest_out, relay->in_size);
	watch(relay->client_in, !relay->in_size && !relay->input_ended);
}

static void on_guest_out(evutil_socket_t fd, short events, void *relay)
{
	(void)fd, (void)events;
	write_guest(relay);
}

/* A reset discards what is still on its way, so it waits until the client has acknowledged all. */
static void fail_client(evutil_socket_t fd, short events, void *context)
{
	struct relay *relay = context;
	int unacknowledged = 0;

	(void)fd, (void)events;
	event_del(relay->guest_in);
	event_del(relay->client_out);
	ioctl(relay->client, SIOCOUTQ, &unacknowledged);
	if (!unacknowledged || poll(&(struct pollfd){ .fd = relay->client }, 1, 0) > 0)
		end(relay, OUTCOME_GUEST_FAILED);
	else
		event_add(relay->lingering, &(struct timeval){ .tv_usec = ACKNOWLEDGEMENT_POLL_US });
}

static void on_client_in(evutil_socket_t fd, short events, void *context)
{
	struct relay *relay = context;
	ssize_t size = read(fd, relay->in, sizeof(relay->in));

	(void)events;
	if (size > 0) {
		relay->in_size = size;
		write_guest(relay);
	} else if (size == 0) {
		relay->input_ended = true;
		event_del(relay->client_in);
		shutdown(relay->tunnel->fd, SHUT_WR);
	} else if (errno != EAGAIN) {
		end(relay, OUTCOME_CLIENT_LEFT);
	}
}

/* Passes on all that the tunnel holds, and reads no more from it until the client has taken that. */
static void write_client(struct relay *relay)
{
	struct tunnel *tunnel = relay->tunnel;
	enum tunnel_news news = TUNNEL_DATA;

	while (news != TUNNEL_NOTHING) {
		ssize_t size =
			relay->unsent_size ? write(relay->client, relay->unsent, relay->unsent_size) : 0;

		if (size < 0 && errno != EAGAIN) {
			end(relay, OUTCOME_CLIENT_LEFT);
			return;
		}
		relay->unsent += size > 0 ? size : 0;
		relay->unsent_size -= size > 0 ? size : 0;
		if (relay->unsent_size)
			break;
		news = tunnel_next(tunnel, &relay->error);
		if (news == TUNNEL_DATA) {
			relay->unsent = tunnel->data;
			relay->unsent_size = tunnel->data_size;
		} else if (news == TUNNEL_SHUT) {
			shutdown(relay->client, SHUT_WR);
		} else if (news == TUNNEL_DONE) {
			end(relay, OUTCOME_SERVED);
			return;
		} else if (news != TUNNEL_NOTHING) {
			fail_client(-1, 0, relay);
			return;
		}
	}
	watch(relay->client_out, relay->unsent_size);
	watch(relay->guest_in, !relay->unsent_size);
}

static void on_client_out(evutil_socket_t fd, short events, void *relay)
{
	(void)fd, (void)events;
	write_client(relay);
}

static void on_guest_in(evutil_socket_t fd, short events, void *context)
{
	struct relay *relay = context;

	(void)fd, (void)events;
	tunnel_fill(relay->tunnel);
	write_client(relay);
}

static struct event *new_event(struct relay *relay, int fd, short events, event_callback_fn callback)
{
	return must_have(event_new(relay->base, fd, (short)(events | EV_PERSIST), callback, relay));
}

/* The request has usually arrived, and then goes along with the byte that opens the tunnel. */
void relay_start(struct relay *relay, int client)
{
	ssize_t size = read(client, relay->in + 1, sizeof(relay->in) - 1);

	relay->client = client;
	relay->client_in = new_event(relay, client, EV_READ, on_client_in);
	relay->client_out = new_event(relay, client, EV_WRITE, on_client_out);
	relay->guest_in = new_event(relay, relay->tunnel->fd, EV_READ, on_guest_in);
	relay->guest_out = new_event(relay, relay->tunnel->fd, EV_WRITE, on_guest_out);
	relay->lingering = new_event(relay, -1, 0, fail_client);
	relay->input_ended = false;
	relay->unsent = relay->in;
	relay->unsent_size = relay->in_sent = 0;
	relay->in[0] = '\0';
	relay->in_size = 1 + (size > 0 ? size : 0);
	write_guest(relay);
	watch(relay->guest_in, true);
}
