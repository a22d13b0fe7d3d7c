#include "devices/net/user.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/installed.h"
#include "base/util.h"
#include "devices/net/program.h"
#include "vm/vm.h"

/* A NAT that keeps failing is tried no more often than this. */
#define RESTART_NS NS_PER_SECOND

struct listener {
	struct watch watch; /* polled only while there is no NAT */
	struct user_card *owner;
};

struct user_card {
	struct card card;
	uint8_t guest_mac[ETH_ALEN]; /* the one that the guest last used */
	int64_t next_start;
	struct listener listeners[]; /* one for each forward */
};

static void watch_listeners(struct vm *vm, struct user_card *user, short events)
{
	for (size_t i = 0; i < user->card.spec.forward_count; i++)
		loop_set_events(&vm->loop, &user->listeners[i].watch, events);
}

static int send_setup(const struct user_card *user, int socket)
{
	const struct card_spec *spec = &user->card.spec;
	struct nat_setup setup = { NAT_VERSION, spec->forward_count, spec->guest_ip, { 0 }, spec->policy };

	memcpy(setup.guest_mac, user->guest_mac, ETH_ALEN);
	if (fd_send(socket, &setup, sizeof(setup), NULL, 0) < 0)
		return -1;
	for (size_t i = 0; i < spec->forward_count; i++)
		if (fd_send(socket, &spec->forwards[i].guest_port, sizeof(uint16_t),
		            &user->listeners[i].watch.fd, 1) < 0)
			return -1;
	return 0;
}

/* Returns our end of its socket. */
static int start_nat(const struct user_card *user, struct error *error)
{
	const int room = MIB;
	char path[PATH_MAX];
	int ends[2];

	if (installed_path(NAT_PROGRAM, path, error) < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail_errno(error, "cannot make a socket for " NAT_PROGRAM);
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
	if (fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0 || send_setup(user, ends[0]) < 0 ||
	    program_start((const char *[]){ path, NULL }, (struct program_fds){ ends[1], -1, -1 }) < 0) {
		error_set_errno(error, "cannot start %s", path);
		fd_close(&ends[0]);
	}
	close(ends[1]);
	return ends[0];
}

static bool need_nat(struct vm *vm, struct user_card *user)
{
	struct error error;
	int socket;

	if (user->card.link.fd >= 0)
		return true;
	if (now_ns() < user->next_start)
		return false;
	user->next_start = now_ns() + RESTART_NS;
	socket = start_nat(user, &error);
	if (socket < 0) {
		console_notice(vm, "The network is down: %s", error.text);
		return false;
	}
	watch_listeners(vm, user, 0);
	card_connect(vm, &user->card, socket);
	return true;
}

/* Without a NAT the caller is turned away. If even that fails, it waits for the guest to start one. */
static void caller_waiting(struct vm *vm, struct watch *watch)
{
	int caller;

	if (need_nat(vm, container_of(watch, struct listener, watch)->owner))
		return;
	caller = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	if (caller < 0 && errno != EAGAIN && errno != ECONNABORTED)
		watch->events = 0;
	fd_close(&caller);
}

/* Returns the socket, and fills in `*port` if that was 0. */
static int listen_on_loopback(uint16_t *port, struct error *error)
{
	struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int reuse = *port != 0;
	socklen_t size = sizeof(address);

	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) == 0 &&
	    bind(fd, &address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
	    getsockname(fd, &address, &size) == 0) {
		*port = ntohs(address.sin_port);
		return fd;
	}
	if (*port && (errno == EADDRINUSE || errno == EACCES))
		error_set(error,
		          "cannot listen on 127.0.0.1:%u: %s; give forward= another host port, or none",
		          *port, strerror(errno));
	else
		error_set_errno(error, "cannot listen on 127.0.0.1 for a forwarded port");
	fd_close(&fd);
	return -1;
}

static int user_attach(struct vm *vm, struct card *card, enum attach_reason reason, struct error *error)
{
	struct user_card *user = (struct user_card *)card;

	for (size_t i = 0; i < card->spec.forward_count; i++) {
		struct forward forward = card->spec.forwards[i];
		int fd;

		if (reason != ATTACH_BOOT)
			forward.host_port = 0;
		fd = listen_on_loopback(&forward.host_port, error);
		if (fd < 0)
			return -1;
		user->listeners[i].owner = user;
		loop_add(&vm->loop, &user->listeners[i].watch, fd, caller_waiting);
		vm->network.forwards[vm->network.forward_count++] = forward;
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
static bool user_sending(struct vm *vm, struct card *card, const struct packet *packet)
{
	struct user_card *user = (struct user_card *)card;

	if (packet->type != ETHERTYPE_IP && packet->type != ETHERTYPE_ARP)
		return false;
	if (packet->type == ETHERTYPE_IP && get32(packet->source) == card->spec.guest_ip)
		memcpy(user->guest_mac, packet->frame->bytes + ETH_ALEN, ETH_ALEN);
	return need_nat(vm, user);
}

static void user_received(struct card *card, const struct packet *packet)
{
	(void)card, (void)packet;
}

static void user_lost(struct vm *vm, struct card *card)
{
	console_notice(vm, NAT_PROGRAM " has ended, so the guest's connections are reset. "
	                               "If this keeps happening, see that libslirp is installed.");
	watch_listeners(vm, (struct user_card *)card, POLLIN);
}

static const struct link_type user_link = {
	.inherit = user_inherit,
	.attach = user_attach,
	.finish = user_finish,
	.sending = user_sending,
	.received = user_received,
	.lost = user_lost,
};

int user_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error)
{
	struct user_card *user = card_create(
		bus, spec, &user_link, sizeof(*user) + spec->forward_count * sizeof(*user->listeners), error);

	if (!user)
		return -1;
	memcpy(user->guest_mac, spec->mac, ETH_ALEN);
	user->card.registers.mtu = NAT_MTU;
	user->card.virtio.features |=
		FEATURE(VIRTIO_NET_F_MTU) | FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_GUEST_CSUM);
	return 0;
}
