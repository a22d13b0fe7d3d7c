#include "stack.h"

#include <errno.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/util.h"

static const uint8_t gateway_mac[ETH_ALEN] = { 0x02, 0x01, 0x01, 0x01, 0x01, 0x01 };

static const struct {
	int slirp, poll;
} event_names[] = {
	{ SLIRP_POLL_IN, POLLIN },   { SLIRP_POLL_OUT, POLLOUT }, { SLIRP_POLL_PRI, POLLPRI },
	{ SLIRP_POLL_ERR, POLLERR }, { SLIRP_POLL_HUP, POLLHUP },
};

/* libslirp makes up MACs of its own, and the guest is to see kvmtool's. */
void stack_output(const struct stack *stack, const uint8_t *bytes, size_t size)
{
	struct virtio_net_hdr_v1 header = { .flags = VIRTIO_NET_HDR_F_DATA_VALID };
	uint8_t start[ETH_HLEN + ARP_SIZE];
	size_t copied = MIN(size, sizeof(start));
	struct iovec parts[] = {
		{ &header, sizeof(header) },
		{ start, copied },
		{ (void *)(bytes + copied), size - copied },
	};

	memcpy(start, bytes, copied);
	memcpy(start + ETH_ALEN, gateway_mac, ETH_ALEN);
	if (copied == sizeof(start) && get16(start + 2 * ETH_ALEN) == ETHERTYPE_ARP)
		memcpy(start + ETH_HLEN + ARP_SENDER_MAC, gateway_mac, ETH_ALEN);
	TEMP_FAILURE_RETRY(sendmsg(stack->link,
	                           &(struct msghdr){ .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) },
	                           MSG_NOSIGNAL));
}

static ssize_t send_packet(const void *bytes, size_t size, void *stack)
{
	stack_output(stack, bytes, size);
	return (ssize_t)size;
}

static int64_t read_clock(void *stack)
{
	(void)stack;
	return now_ns();
}

static void ignore_complaint(const char *text, void *stack)
{
	(void)text, (void)stack;
}

static void ignore_socket(int fd, void *stack)
{
	(void)fd, (void)stack;
}

static void ignore_wake(void *stack)
{
	(void)stack;
}

/* A clone's guest knows its gateway already, so its new NAT would otherwise have to ask for it. */
static void introduce_guest(struct stack *stack, const struct nat_setup *setup)
{
	uint8_t frame[ETH_HLEN + ARP_SIZE] = { 0 }, *arp = frame + ETH_HLEN;

	put16(frame + 2 * ETH_ALEN, ETHERTYPE_ARP);
	put16(arp + ARP_OPERATION, ARPOP_REPLY);
	memcpy(arp + ARP_SENDER_MAC, setup->guest_mac, ETH_ALEN);
	put32(arp + ARP_SENDER_IP, setup->guest_ip);
	slirp_input(stack->slirp, frame, sizeof(frame));
}

static void start_slirp(struct stack *stack, const struct nat_setup *setup)
{
	/* Only IPv6 uses timers. */
	static const SlirpCb callbacks = {
		.send_packet = send_packet,
		.guest_error = ignore_complaint,
		.clock_get_ns = read_clock,
		.register_poll_fd = ignore_socket,
		.unregister_poll_fd = ignore_socket,
		.notify = ignore_wake,
	};
	const SlirpConfig config = {
		.version = 1,
		.in_enabled = true,
		.vnetwork = { htonl(setup->policy.gateway & range_mask(SUBNET_BITS)) },
		.vnetmask = { htonl(range_mask(SUBNET_BITS)) },
		.vhost = { htonl(setup->policy.gateway) },
		.vnameserver = { htonl(setup->policy.name_server) },
		.vdhcp_start = { htonl(setup->guest_ip) },
		.if_mtu = NAT_MTU,
		.if_mru = NAT_MTU,
	};

	stack->slirp = slirp_new(&config, &callbacks, stack);
	if (!stack->slirp)
		die(EXIT_FATAL, "libslirp %s refused its settings", slirp_version_string());
	introduce_guest(stack, setup);
}

void stack_create(struct stack *stack, int link, const struct nat_setup *setup)
{
	*stack = (struct stack){ .link = link };
	start_slirp(stack, setup);
}

static int add_socket(int fd, int events, void *context)
{
	struct stack *stack = context;
	struct pollfd entry = { .fd = fd };

	if (stack->polled_count == stack->polled_room) {
		stack->polled_room = 2 * stack->polled_room + 16;
		stack->polled = reallocarray(stack->polled, stack->polled_room, sizeof(entry));
		if (!stack->polled)
			die(EXIT_FATAL, "out of memory");
	}
	for (size_t i = 0; i < ARRAY_SIZE(event_names); i++)
		if (events & event_names[i].slirp)
			entry.events |= event_names[i].poll;
	stack->polled[stack->polled_count] = entry;
	return (int)stack->polled_count++;
}

static int events_of(int index, void *context)
{
	const struct stack *stack = context;
	int events = 0;

	for (size_t i = 0; i < ARRAY_SIZE(event_names); i++)
		if (stack->polled[index].revents & event_names[i].poll)
			events |= event_names[i].slirp;
	return events;
}

/* Returns the time to wait, in milliseconds. */
static int list_sockets(struct stack *stack)
{
	uint32_t timeout = INT32_MAX;

	stack->polled_count = 0;
	add_socket(stack->link, SLIRP_POLL_IN, stack);
#if SLIRP_CHECK_VERSION(4, 9, 0)
	slirp_pollfds_fill_socket(stack->slirp, &timeout, add_socket, stack);
#else
	slirp_pollfds_fill(stack->slirp, &timeout, add_socket, stack);
#endif
	return (int)timeout;
}

/*
 * The monitor has had to bind the port, to report it at the fork, and libslirp cannot be given a socket. So
 * it makes one, which gets the lowest free descriptor, and ours takes that one's place.
 */
static void give_listener(struct stack *stack, struct stack_forward *forward, uint32_t guest_ip)
{
	const uint16_t guest_port = forward->guest_port;
	const int place = forward->place = dup(forward->listener);

	close(place);
	if (slirp_add_hostfwd(stack->slirp, false, (struct in_addr){ htonl(INADDR_LOOPBACK) }, 0,
	                      (struct in_addr){ htonl(guest_ip) }, guest_port) == 0) {
		list_sockets(stack);
		for (size_t i = 0; i < stack->polled_count; i++)
			if (stack->polled[i].fd == place && dup2(forward->listener, place) >= 0)
				return;
	}
	die(EXIT_FATAL, "cannot forward to port %u: %s", guest_port, strerror(errno));
}

void stack_forward(struct stack *stack, int listener, uint32_t guest_ip, uint16_t guest_port)
{
	if (stack->forward_count == ARRAY_SIZE(stack->forwards))
		die(EXIT_FATAL, "too many ports are forwarded");
	stack->forwards[stack->forward_count] = (struct stack_forward){ listener, -1, guest_port };
	give_listener(stack, &stack->forwards[stack->forward_count++], guest_ip);
}

/* libslirp waits for room in a socket while it holds bytes for it, which it has acknowledged to the guest. */
static void save_leftovers(struct stack *stack)
{
	list_sockets(stack);
	for (struct pollfd *one = stack->polled; one < stack->polled + stack->polled_count; one++) {
		one->revents = (short)(one->events & POLLOUT);
		if (one->revents)
			leftovers_take(&stack->leftovers, one->fd);
	}
	slirp_pollfds_poll(stack->slirp, false, events_of, stack);
}

void stack_restart(struct stack *stack, const struct nat_setup *setup)
{
	save_leftovers(stack);
	slirp_cleanup(stack->slirp);
	start_slirp(stack, setup);
	for (size_t i = 0; i < stack->forward_count; i++)
		give_listener(stack, &stack->forwards[i], setup->guest_ip);
}

bool stack_has_caller(const struct stack *stack)
{
	for (const struct pollfd *one = stack->polled; one < stack->polled + stack->polled_count; one++)
		for (size_t i = 0; one->revents && i < stack->forward_count; i++)
			if (one->fd == stack->forwards[i].place)
				return true;
	return false;
}

void stack_input(struct stack *stack, const struct frame *frame)
{
	slirp_input(stack->slirp, frame->bytes, (int)frame->size);
}

bool stack_wait(struct stack *stack)
{
	int timeout_ms = list_sockets(stack);

	for (size_t i = 0; i < stack->leftovers.count; i++)
		add_socket(stack->leftovers.all[i].socket, SLIRP_POLL_OUT, stack);
	if (poll(stack->polled, stack->polled_count, timeout_ms) < 0 && errno != EINTR)
		die(EXIT_FATAL, "cannot wait for the sockets: %s", strerror(errno));
	return stack->polled[0].revents;
}

void stack_serve(struct stack *stack)
{
	leftovers_send(&stack->leftovers);
	slirp_pollfds_poll(stack->slirp, false, events_of, stack);
}
