#include "devices/net/user.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/callers.h"
#include "devices/machine.h"

/* A NAT that keeps failing is tried no more often than this. */
#define RESTART_NS NS_PER_SECOND

struct listener {
	struct watch watch; /* polled only while there is no NAT */
	struct user_card *owner;
};

struct user_card {
	struct card card;
	int64_t next_start;
	struct listener listeners[]; /* one for each forward */
};

static void watch_listeners(struct machine *machine, struct user_card *user, short events)
{
	for (size_t i = 0; i < user->card.spec.forward_count; i++)
		loop_set_events(machine->loop, &user->listeners[i].watch, events);
}

/* Returns our end of its link. */
static int start_nat(struct machine *machine, const struct user_card *user, struct error *error)
{
	const struct card_spec *spec = &user->card.spec;
	int link = machine->host->start_nat(machine, user->card.virtio.place, user->card.guest_mac, error);

	for (size_t i = 0; link >= 0 && i < spec->forward_count; i++) {
		if (fd_send(link, &spec->forwards[i].guest_port, sizeof(uint16_t),
		            &user->listeners[i].watch.fd, 1) == 0)
			continue;
		error_set_errno(error, "cannot give " NAT_PROGRAM " the forwarded ports");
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

static int user_attach(struct machine *machine, struct card *card, enum attach_reason reason,
                       struct error *error)
{
	struct user_card *user = (struct user_card *)card;

	(void)reason;
	for (uint32_t i = 0; i < card->spec.forward_count; i++) {
		uint16_t port;
		int fd = machine->host->listen_forward(machine, card->virtio.place, i, &port, error);

		if (fd < 0)
			return -1;
		user->listeners[i].owner = user;
		loop_add(machine->loop, &user->listeners[i].watch, fd, caller_waiting, machine);
		machine->network.forwards[machine->network.forward_count++] =
			(struct forward){ port, card->spec.forwards[i].guest_port };
	}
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
	.lost = user_lost,
	.rewind = user_rewind,
};

int user_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error)
{
	struct user_card *user = card_create(
		bus, spec, &user_link, sizeof(*user) + spec->forward_count * sizeof(*user->listeners), error);

	if (!user)
		return -1;
	user->card.registers.mtu = NAT_MTU;
	user->card.virtio.features |=
		FEATURE(VIRTIO_NET_F_MTU) | FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_CSUM);
	return 0;
}
