/* lkvm-nat: one VM's user-mode network. See protocol/nat_abi.h. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "confine.h"
#include "policy.h"
#include "routes.h"
#include "stack.h"

#define MAX_MEMORY (4 * GIB)

enum { LINK = STDIN_FILENO, MAX_SOCKETS = 8192, BATCH = 64 };

/* More messages than the link holds. */
enum { WHOLE_LINK = 8192 };

struct nat {
	struct nat_setup setup;
	struct closed_set closed;
	struct stack stack;
	int routes;
	bool had_resolver;
	struct frame frame, refusal;
};

static void lower_limit(int resource, rlim_t most)
{
	struct rlimit limit;

	getrlimit(resource, &limit);
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
	setrlimit(resource, &limit);
}

static void take_forward(struct nat *nat, ssize_t size, const struct fd_parcel *parcel)
{
	uint16_t port;

	if (size != sizeof(port) || parcel->count != 1)
		die(EXIT_FATAL, "a forwarded port's socket did not arrive");
	memcpy(&port, &nat->frame.header, sizeof(port));
	stack_forward(&nat->stack, parcel->fds[0], nat->setup.guest_ip, port);
}

static ssize_t receive(struct nat *nat, struct fd_parcel *parcel, int flags)
{
	return fd_receive(LINK, frame_with_header(&nat->frame), sizeof(nat->frame.header) + FRAME_MAX, parcel,
	                  flags);
}

static void set_up(struct nat *nat)
{
	struct nat_setup *setup = &nat->setup;

	if (recv(LINK, setup, sizeof(*setup), MSG_TRUNC) != sizeof(*setup) ||
	    setup->version < NAT_FIRST_VERSION || setup->version > NAT_VERSION ||
	    setup->policy.rule_count > NAT_MAX_RULES)
		die(EXIT_USAGE,
		    "only an lkvm of the same version starts this program; use lkvm run --network");
	if (setup->version > NAT_FIRST_VERSION &&
	    (recv(LINK, &nat->closed, sizeof(nat->closed), MSG_TRUNC) != sizeof(nat->closed) ||
	     nat->closed.count > NAT_MAX_SPANS))
		die(EXIT_FATAL, "the addresses that are closed to the guest did not arrive");
	stack_create(&nat->stack, LINK, setup);
	for (uint32_t i = 0; i < setup->forward_count; i++) {
		struct fd_parcel parcel;

		take_forward(nat, receive(nat, &parcel, 0), &parcel);
	}
}

/* The guest chooses where this writes, so it must come before the policy reads the frame. */
static void complete_checksum(struct frame *frame)
{
	size_t start = frame->header.csum_start, field = start + frame->header.csum_offset;
	uint16_t checksum;

	if (!(frame->header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) || field + sizeof(checksum) > frame->size)
		return;
	checksum = ~checksum_add(0, frame->bytes + start, frame->size - start);
	put16(frame->bytes + field, checksum ? checksum : UINT16_MAX);
}

static void refuse(struct nat *nat, const struct packet *packet)
{
	if (packet->protocol == IPPROTO_TCP) {
		struct connection_id id = packet_connection(packet, true);

		frame_make_reset(&nat->refusal, packet->frame->bytes, &id, 0, packet_sequence_end(packet));
	} else {
		frame_make_prohibited(&nat->refusal, packet, nat->setup.policy.gateway);
	}
	stack_output(&nat->stack, nat->refusal.bytes, nat->refusal.size);
}

static void take_frame(struct nat *nat)
{
	const struct host_check host = { routes_lead_to_host, &nat->routes };
	struct packet packet;
	enum verdict verdict;

	complete_checksum(&nat->frame);
	packet = packet_parse(&nat->frame);
	verdict = policy_judge(&nat->setup.policy, &nat->closed, &host, &packet);
	if (verdict == VERDICT_PASS && packet.type == ETHERTYPE_IP &&
	    get32(packet.destination) == nat->setup.policy.name_server && nat->had_resolver &&
	    !resolver_is_readable())
		exit(0);
	if (verdict == VERDICT_PASS)
		stack_input(&nat->stack, &nat->frame);
	else if (verdict == VERDICT_REFUSE)
		refuse(nat, &packet);
}

static void take_fence(struct nat *nat)
{
	const struct nat_fence *fence = (const void *)&nat->frame.header;

	memcpy(nat->setup.guest_mac, fence->guest_mac, sizeof(fence->guest_mac));
	stack_restart(&nat->stack, &nat->setup);
	TEMP_FAILURE_RETRY(send(LINK, fence, sizeof(*fence), MSG_NOSIGNAL));
}

/* Returns false once the VM has ended. ECONNRESET comes before the last frames that it sent. */
static bool read_link(struct nat *nat, unsigned int most)
{
	struct frame *frame = &nat->frame;

	for (unsigned int i = 0; i < most; i++) {
		struct fd_parcel parcel;
		const ssize_t size = receive(nat, &parcel, MSG_DONTWAIT);

		if (size <= 0)
			return size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET);
		frame->size = MAX((size_t)size, sizeof(frame->header)) - sizeof(frame->header);
		if (size == sizeof(struct nat_fence))
			take_fence(nat);
		else if (size == sizeof(uint16_t))
			take_forward(nat, size, &parcel);
		else
			take_frame(nat);
	}
	return true;
}

/* A client may have called after a rewind whose fence is still on its way, and must not be closed by it. */
static bool take_turn(struct nat *nat)
{
	bool readable = stack_wait(&nat->stack), called = stack_has_caller(&nat->stack);

	if ((readable || called) && !read_link(nat, called ? WHOLE_LINK : BATCH))
		return false;
	stack_serve(&nat->stack);
	return true;
}

int main(int argc, char **argv)
{
	static struct nat nat;

	signal(SIGPIPE, SIG_IGN);
	prctl(PR_SET_NAME, NAT_PROGRAM);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	lower_limit(RLIMIT_NOFILE, MAX_SOCKETS);
	lower_limit(RLIMIT_DATA, MAX_MEMORY);
	nat.routes = routes_open();
	nat.had_resolver = resolver_is_readable();
	if (argc != 2 || strcmp(argv[1], NAT_UNCONFINED) != 0)
		confine_nat();
	set_up(&nat);
	while (take_turn(&nat))
		continue;
	return 0;
}
