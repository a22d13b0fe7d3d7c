#include "devices/net/user.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/callers.h"
#include "devices/machine.h"
#include "protocol/narrowing.h"

/* A NAT that keeps failing is tried no more often than this. */
#define RESTART_NS NS_PER_SECOND

struct listener {
	struct watch watch; /* polled only while there is no NAT */
	struct user_card *owner;
};

struct user_card {
	struct card card;
	int64_t next_start;
	struct closed_set *closed; /* NULL unless a fork has narrowed the policy */
	size_t given_forwards;     /* how many came with the card's flag; the others were added later */
	size_t sent_forwards;      /* to the present NAT */
	struct listener listeners[NETWORK_MAX_FORWARDS];
};

static const struct closed_set *closed_to(const struct user_card *user)
{
	static const struct closed_set nothing;

	return user->closed ?: &nothing;
}

static void watch_listeners(struct machine *machine, struct user_card *user, short events)
{
	for (size_t i = 0; i < user->card.spec.forward_count; i++)
		loop_set_events(machine->loop, &user->listeners[i].watch, events);
}

/* Fails with errno set. */
static int send_forwards(struct user_card *user, int link)
{
	const struct card_spec *spec = &user->card.spec;

	for (; user->sent_forwards < spec->forward_count; user->sent_forwards++)
		if (fd_send(link, &spec->forwards[user->sent_forwards].guest_port, sizeof(uint16_t),
		            &user->listeners[user->sent_forwards].watch.fd, 1) < 0)
			return -1;
	return 0;
}

/* Returns our end of its link. */
static int start_nat(struct machine *machine, struct user_card *user, struct error *error)
{
	int link = machine->host->start_nat(machine, user->card.virtio.place, user->card.guest_mac, error);

	user->sent_forwards = 0;
	if (link >= 0 && (fd_send(link, closed_to(user), sizeof(struct closed_set), NULL, 0) < 0 ||
	                  send_forwards(user, link) < 0)) {
		error_set_errno(error,
		                "cannot give " NAT_PROGRAM " its closed addresses and forwarded ports");
		fd_close(&link);
	}
	return link;
}

static bool need_nat(struct machine *machine, struct user_card *user)
{
	struct error error;
	int socket;

	if (user->card.link.fd >= 0)
		return true;
	if (now_ns() < user->next_start)
		return false;
	user->next_start = now_ns() + RESTART_NS;
	socket = start_nat(machine, user, &error);
	if (socket < 0) {
		machine_notice(machine, "The network is down: %s", error.text);
		return false;
	}
	watch_listeners(machine, user, 0);
	card_connect(machine, &user->card, socket);
	return true;
}

/* Without a NAT the caller is turned away. If even that fails, it waits for the guest to start one. */
static void caller_waiting(void *context, struct watch *watch)
{
	struct machine *machine = context;
	int caller;

	if (need_nat(machine, container_of(watch, struct listener, watch)->owner))
		return;
	caller = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	if (caller < 0 && errno != EAGAIN && errno != ECONNABORTED)
		watch->events = 0;
	fd_close(&caller);
}

/* `port` is the host port for an added forward, or 0 for any. */
static int listen_for(struct machine *machine, struct user_card *user, uint32_t index, uint16_t port,
                      struct error *error)
{
	const int fd = machine->host->listen_forward(machine, user->card.virtio.place,
	                                             index < user->given_forwards ? index : FORWARD_ADDED,
	                                             &port, error);

	if (fd < 0)
		return -1;
	user->listeners[index].owner = user;
	loop_add(machine->loop, &user->listeners[index].watch, fd, caller_waiting, machine);
	machine->network.forwards[machine->network.forward_count++] =
		(struct forward){ port, user->card.spec.forwards[index].guest_port };
	return 0;
}

static int user_attach(struct machine *machine, struct card *card, enum attach_reason reason,
                       struct error *error)
{
	(void)reason;
	for (uint32_t i = 0; i < card->spec.forward_count; i++)
		if (listen_for(machine, (struct user_card *)card, i, 0, error) < 0)
			return -1;
	return 0;
}

static void user_inherit(struct card *card, struct fd_list *keep)
{
	(void)keep;
	((struct user_card *)card)->next_start = 0;
}

/* This frees the ports now, although the NAT may hold the sockets a moment longer. */
static void user_finish(struct card *card)
{
	for (size_t i = 0; i < card->spec.forward_count; i++)
		shutdown(((struct user_card *)card)->listeners[i].watch.fd, SHUT_RDWR);
}

/* The NAT has no IPv6, and what a guest says in it at boot must not start one. */
static bool user_sending(struct machine *machine, struct card *card, const struct packet *packet)
{
	struct user_card *user = (struct user_card *)card;

	if (packet->type != ETHERTYPE_IP && packet->type != ETHERTYPE_ARP)
		return false;
	if (packet->type == ETHERTYPE_IP && get32(packet->source) == card->spec.guest_ip)
		memcpy(card->guest_mac, packet->frame->bytes + ETH_ALEN, ETH_ALEN);
	return need_nat(machine, user);
}

static void user_received(struct card *card, const struct packet *packet)
{
	(void)card, (void)packet;
}

/* Any other failure is left for the next frame to meet, or to outlast. */
static bool user_send_owed(struct card *card)
{
	return card->link.fd < 0 || send_forwards((struct user_card *)card, card->link.fd) == 0 ||
	       errno != EAGAIN;
}

static void user_lost(struct machine *machine, struct card *card)
{
	machine_notice(machine, NAT_PROGRAM " has ended, so the guest's connections are reset. "
	                                    "If this keeps happening, see that libslirp is installed.");
	watch_listeners(machine, (struct user_card *)card, POLLIN);
}

/* Clients that wait called the guest that is gone. They go first, or the NAT might accept them afterwards. */
static void user_rewind(struct machine *machine, struct card *card)
{
	const size_t count = card->spec.forward_count;
	struct pollfd listeners[NETWORK_MAX_FORWARDS];

	for (size_t i = 0; i < count; i++)
		listeners[i] =
			(struct pollfd){ ((struct user_card *)card)->listeners[i].watch.fd, POLLIN, 0 };
	if (count)
		poll(listeners, count, 0);
	for (size_t i = 0; i < count; i++)
		if (listeners[i].revents)
			callers_refuse(listeners[i].fd);
	if (count || card->used)
		card_fence(machine, card);
}

static const struct link_type user_link = {
	.inherit = user_inherit,
	.attach = user_attach,
	.finish = user_finish,
	.sending = user_sending,
	.received = user_received,
	.send_owed = user_send_owed,
	.lost = user_lost,
	.rewind = user_rewind,
};

int user_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error)
{
	struct user_card *user = card_create(bus, spec, &user_link, sizeof(*user), error);

	if (!user)
		return -1;
	user->given_forwards = spec->forward_count;
	user->card.registers.mtu = NAT_MTU;
	user->card.virtio.features |=
		FEATURE(VIRTIO_NET_F_MTU) | FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_CSUM);
	return 0;
}

int user_card_forward(struct machine *machine, struct card *card, struct forward *forward,
                      struct error *error)
{
	struct user_card *user = (struct user_card *)card;
	const struct forward *live = machine->network.forwards;
	const size_t count = card->spec.forward_count;

	for (size_t i = 0; i < count; i++) {
		if (live[i].guest_port == forward->guest_port &&
		    (!forward->host_port || live[i].host_port == forward->host_port)) {
			*forward = live[i];
			return 0;
		}
	}
	if (count == NETWORK_MAX_FORWARDS)
		return fail(error, "'%s' has %d forwarded ports, which is the most", machine->name,
		            NETWORK_MAX_FORWARDS);
	card->spec.forwards[count] = *forward;
	if (listen_for(machine, user, count, forward->host_port, error) < 0)
		return -1;
	card->spec.forward_count++;
	*forward = live[count];
	if (card->link.fd >= 0) {
		watch_listeners(machine, user, 0);
		card_send_owed(machine, card);
	}
	return 0;
}

int user_card_plan_narrowing(const struct card *card, const char *text, struct closed_set *narrowed,
                             struct error *error)
{
	return narrowing_add(&card->spec, closed_to((const struct user_card *)card), text, narrowed, error);
}

int user_card_narrow(struct card *card, const struct closed_set *narrowed, struct error *error)
{
	struct user_card *user = (struct user_card *)card;

	if (!user->closed && !(user->closed = malloc(sizeof(*user->closed))))
		return fail_errno(error, "cannot narrow the clone's network");
	*user->closed = *narrowed;
	return 0;
}

bool user_card_describe(const struct card *card, struct card_spec *spec)
{
	const struct user_card *user = (const struct user_card *)card;
	bool fits;

	*spec = card->spec;
	if (!user->closed && spec->forward_count == user->given_forwards)
		return true;
	fits = narrowing_to_rules(&spec->policy, closed_to(user));
	card_spec_rewrite_text(spec);
	return fits;
}
