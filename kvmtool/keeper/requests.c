#include "keeper/requests.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/virtio_ids.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "keeper/proc.h"
#include "keeper/ranker.h"
#include "keeper/tap_maker.h"
#include "keeper/user_host.h"

/* More than the socket can hold, and yet an end to a flood, so that deadlines are kept. */
enum { BATCH = 4096 };

static_assert(NETWORK_MAX_FORWARDS <= 64 && DEVICES_MAX <= 64, "a member has a bit for each");

struct pending_request {
	struct keeper_request message;
	pid_t sender;
	int asker;
	struct keeper_answer answer;
};

static int refuse(struct pending_request *request)
{
	return fail(&request->answer.error, "the keeper has nothing of that kind for this process");
}

static bool take_once(uint64_t *taken, uint32_t bit)
{
	const bool is_first = !(*taken >> bit & 1);

	*taken |= UINT64_C(1) << bit;
	return is_first;
}

static const struct card_spec *find_card(const struct keeper *keeper, uint32_t device, enum card_mode mode)
{
	const struct card_spec *spec =
		device < DEVICES_MAX ? keeper->config.devices->cards[device].spec : NULL;

	return spec && spec->mode == mode ? spec : NULL;
}

static int open_to_read(const char *format, int number, struct error *error)
{
	char path[40];
	int fd;

	snprintf(path, sizeof(path), format, number);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? fail_errno(error, "the keeper cannot open %s", path) : fd;
}

static int open_pagemap(struct pending_request *request)
{
	if (!proc_has_own_pids())
		return refuse(request);
	return open_to_read("/proc/%d/pagemap", request->sender, &request->answer.error);
}

static int dial(const struct keeper *keeper, const struct member_entry *member,
                struct pending_request *request)
{
	char suffix[sizeof(VSOCK_SUFFIX "_4294967295")];
	int fd;

	snprintf(suffix, sizeof(suffix), VSOCK_SUFFIX "_%u", request->message.index);
	fd = home_connect(keeper->config.home, member->name, suffix);
	return fd < 0 ? fail_errno(&request->answer.error, "cannot connect to %s%s", member->name, suffix)
	              : fd;
}

/* Only the first VM has the host port that was asked for. */
static int forward(const struct keeper *keeper, struct member_entry *member, struct pending_request *request)
{
	const struct card_spec *spec = find_card(keeper, request->message.device, CARD_USER);
	const uint32_t index = request->message.index;

	if (!spec || index >= spec->forward_count || !take_once(&member->forwards, index))
		return refuse(request);
	request->answer.port = member->serial ? 0 : spec->forwards[index].host_port;
	return user_host_listen(&request->answer.port, &request->answer.error);
}

static int add_forward(struct keeper *keeper, struct member_entry *member, struct pending_request *request)
{
	const uint16_t port = request->answer.port = request->message.index;
	int fd;

	if (!find_card(keeper, request->message.device, CARD_USER) ||
	    member->added_forwards == NETWORK_MAX_FORWARDS)
		return refuse(request);
	if (port && !port_permits_take(&keeper->permits, member->serial, port))
		return fail(
			&request->answer.error,
			"the family's keeper has no permit for the host port %u; use lkvm forward, or leave it out",
			port);
	fd = user_host_listen(&request->answer.port, &request->answer.error);
	member->added_forwards += fd >= 0;
	return fd;
}

/* The NAT's work counts against the clone's limits. */
static int replace_nat(const struct keeper *keeper, struct member_entry *member,
                       struct pending_request *request)
{
	const struct card_spec *spec = find_card(keeper, request->message.device, CARD_USER);
	struct error *error = &request->answer.error;
	int link;

	if (!spec)
		return refuse(request);
	members_kill(member->nat);
	link = user_host_start_nat(spec, request->message.mac, keeper->config.confinement, &member->nat,
	                           error);
	if (link >= 0 && cgroups_move(keeper->config.cgroups, member->cgroup, member->nat, error) < 0)
		fd_close(&link);
	return link;
}

static int order_tap(const struct keeper *keeper, struct member_entry *member,
                     struct pending_request *request)
{
	const uint32_t device = request->message.device;

	if (!find_card(keeper, device, CARD_TAP) || !take_once(&member->taps, device))
		return refuse(request);
	return tap_maker_order(keeper->tap_maker, device, !member->serial, request->message.mac,
	                       request->asker, &request->answer.error);
}

static void fetch(struct keeper *keeper, struct pending_request *request)
{
	struct member_entry *member = members_find(keeper, request->sender);
	const uint32_t kind = request->message.kind;
	int fd = -1;

	if (kind == KEEPER_PAGEMAP)
		fd = open_pagemap(request);
	else if (member && kind == KEEPER_RECORD)
		fd = open_to_read("/proc/self/fd/%d", member->record, &request->answer.error);
	else if (member && kind == KEEPER_DIAL)
		fd = dial(keeper, member, request);
	else if (member && kind == KEEPER_FORWARD)
		fd = forward(keeper, member, request);
	else if (member && kind == KEEPER_ADD_FORWARD)
		fd = add_forward(keeper, member, request);
	else if (member && kind == KEEPER_NAT)
		fd = replace_nat(keeper, member, request);
	else if (!member || kind != KEEPER_TAP)
		refuse(request);
	else if (order_tap(keeper, member, request) == 0)
		return;
	keeper_reply(request->asker, &request->answer, fd);
	fd_close(&fd);
}

static void admit(struct keeper *keeper, struct pending_request *request)
{
	int fds[MEMBER_FILES];

	if (members_admit(keeper, request->sender, &request->message, &request->answer, fds) < 0) {
		keeper_reply(request->asker, &request->answer, -1);
		return;
	}
	fd_send(request->asker, &request->answer, sizeof(request->answer), fds,
	        MEMBER_FILES - (fds[FILE_VSOCK] < 0));
	fd_close(&fds[FILE_CONTROL]);
	fd_close(&fds[FILE_VSOCK]);
}

static void serve(struct keeper *keeper, struct pending_request *request)
{
	const struct keeper_request *message = &request->message;

	switch (message->kind) {
	case KEEPER_CHECK:
		request->answer.refused = members_check_room(keeper, message, &request->answer.error) < 0;
		break;
	case KEEPER_START:
		members_start_clock(keeper, members_find(keeper, request->sender));
		break;
	case KEEPER_SET_DEADLINE:
		request->answer.refused = members_set_deadline(keeper, members_find(keeper, request->sender),
		                                               message->deadline, &request->answer.error) < 0;
		break;
	case KEEPER_WITHDRAW:
	case KEEPER_LEAVE:
		members_release(keeper, members_find(keeper, request->sender), message->kind == KEEPER_LEAVE);
		break;
	case KEEPER_RANK:
		ranker_order(keeper->ranker, request->sender, RANK_CLONE);
		break;
	case KEEPER_REAPED:
		if (!members_is_alive(message->pid))
			members_note_death(keeper, message->pid, message->status);
		break;
	case KEEPER_JOIN:
		if (request->asker >= 0)
			admit(keeper, request);
		return;
	default:
		if (request->asker >= 0)
			fetch(keeper, request);
		return;
	}
	if (request->asker >= 0)
		fd_send(request->asker, &request->answer, sizeof(request->answer), NULL, 0);
}

/* An empty message has a sender, and the socket's end has none. */
void requests_serve(struct keeper *keeper)
{
	for (unsigned int i = 0; i < BATCH; i++) {
		struct pending_request request = { 0 };
		struct fd_parcel parcel;
		ssize_t size = fd_receive(keeper->socket, &request.message, sizeof(request.message), &parcel,
		                          MSG_DONTWAIT | MSG_TRUNC);

		if (size < 0)
			return;
		if (size == 0 && !parcel.sender) {
			fd_close(&keeper->socket);
			fd_close(&keeper->tap_maker);
			fd_close(&keeper->ranker);
			return;
		}
		terminate_text(request.message.name);
		terminate_text(request.message.source);
		request.sender = parcel.sender;
		request.asker = parcel.fds[0];
		if (size == sizeof(request.message) &&
		    (request.asker < 0 || fcntl(request.asker, F_SETFL, O_NONBLOCK) == 0))
			serve(keeper, &request);
		for (size_t j = 0; j < parcel.count; j++)
			close(parcel.fds[j]);
		members_end_overdue(keeper);
	}
}
