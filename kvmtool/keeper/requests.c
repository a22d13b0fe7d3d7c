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
#include "devices/net/card.h"
#include "keeper/proc.h"
#include "keeper/tap_maker.h"
#include "keeper/user_host.h"

/* More than the line can hold, and yet an end to a flood, so that deadlines are kept. */
enum { BATCH = 4096 };

static_assert(NETWORK_MAX_FORWARDS <= 64 && VIRTIO_MAX_DEVICES <= 64, "a ward has a bit for each");

struct errand {
	struct line_message message;
	pid_t sender;
	int asker;
	struct line_answer answer;
};

static int refuse(struct errand *errand)
{
	return fail(&errand->answer.error, "the keeper has nothing of that kind for this process");
}

static bool take_once(uint64_t *taken, uint32_t bit)
{
	const bool is_first = !(*taken >> bit & 1);

	*taken |= UINT64_C(1) << bit;
	return is_first;
}

static const struct card_spec *find_card(const struct keeper *keeper, uint32_t device, enum card_mode mode)
{
	const struct virtio_bus *bus = keeper->config.devices;
	const struct card_spec *spec;

	if (device >= bus->count || bus->devices[device]->type->id != VIRTIO_ID_NET)
		return NULL;
	spec = &((const struct card *)bus->devices[device])->spec;
	return spec->mode == mode ? spec : NULL;
}

static int open_to_read(const char *format, int number, struct error *error)
{
	char path[40];
	int fd;

	snprintf(path, sizeof(path), format, number);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? fail_errno(error, "the keeper cannot open %s", path) : fd;
}

static int open_pagemap(struct errand *errand)
{
	if (!proc_has_own_pids())
		return refuse(errand);
	return open_to_read("/proc/%d/pagemap", errand->sender, &errand->answer.error);
}

static int dial(const struct keeper *keeper, const struct ward *ward, struct errand *errand)
{
	char suffix[sizeof(VSOCK_SUFFIX "_4294967295")];
	int fd;

	snprintf(suffix, sizeof(suffix), VSOCK_SUFFIX "_%u", errand->message.index);
	fd = home_connect(keeper->config.home, ward->name, suffix);
	return fd < 0 ? fail_errno(&errand->answer.error, "cannot connect to %s%s", ward->name, suffix) : fd;
}

/* Only the first VM has the host port that was asked for. */
static int forward(const struct keeper *keeper, struct ward *ward, struct errand *errand)
{
	const struct card_spec *spec = find_card(keeper, errand->message.device, CARD_USER);
	const uint32_t index = errand->message.index;

	if (!spec || index >= spec->forward_count || !take_once(&ward->forwards, index))
		return refuse(errand);
	errand->answer.port = ward->serial ? 0 : spec->forwards[index].host_port;
	return user_host_listen(&errand->answer.port, &errand->answer.error);
}

/* The NAT's work counts against the clone's limits. */
static int replace_nat(const struct keeper *keeper, struct ward *ward, struct errand *errand)
{
	const struct card_spec *spec = find_card(keeper, errand->message.device, CARD_USER);
	struct error *error = &errand->answer.error;
	int link;

	if (!spec)
		return refuse(errand);
	wards_kill(ward->nat);
	link = user_host_start_nat(spec, errand->message.mac, keeper->config.confinement, &ward->nat, error);
	if (link >= 0 && cgroups_move(keeper->config.cgroups, ward->cgroup, ward->nat, error) < 0)
		fd_close(&link);
	return link;
}

static int order_tap(const struct keeper *keeper, struct ward *ward, struct errand *errand)
{
	const uint32_t device = errand->message.device;

	if (!find_card(keeper, device, CARD_TAP) || !take_once(&ward->taps, device))
		return refuse(errand);
	return tap_maker_order(keeper->tap_maker, device, !ward->serial, errand->message.mac, errand->asker,
	                       &errand->answer.error);
}

static void fetch(const struct keeper *keeper, struct errand *errand)
{
	struct ward *ward = wards_find(keeper, errand->sender);
	const uint32_t kind = errand->message.kind;
	int fd = -1;

	if (kind == LINE_PAGEMAP)
		fd = open_pagemap(errand);
	else if (ward && kind == LINE_RECORD)
		fd = open_to_read("/proc/self/fd/%d", ward->record, &errand->answer.error);
	else if (ward && kind == LINE_DIAL)
		fd = dial(keeper, ward, errand);
	else if (ward && kind == LINE_FORWARD)
		fd = forward(keeper, ward, errand);
	else if (ward && kind == LINE_NAT)
		fd = replace_nat(keeper, ward, errand);
	else if (!ward || kind != LINE_TAP)
		refuse(errand);
	else if (order_tap(keeper, ward, errand) == 0)
		return;
	line_reply(errand->asker, &errand->answer, fd);
	fd_close(&fd);
}

static void admit(struct keeper *keeper, struct errand *errand)
{
	int fds[MEMBER_FILES];

	if (wards_admit(keeper, errand->sender, &errand->message, &errand->answer, fds) < 0) {
		line_reply(errand->asker, &errand->answer, -1);
		return;
	}
	fd_send(errand->asker, &errand->answer, sizeof(errand->answer), fds,
	        MEMBER_FILES - (fds[FILE_VSOCK] < 0));
	fd_close(&fds[FILE_CONTROL]);
	fd_close(&fds[FILE_VSOCK]);
}

static void serve(struct keeper *keeper, struct errand *errand)
{
	const struct line_message *message = &errand->message;

	switch (message->kind) {
	case LINE_CHECK:
		errand->answer.refused = wards_check_room(keeper, message, &errand->answer.error) < 0;
		break;
	case LINE_START:
		wards_start_clock(keeper, wards_find(keeper, errand->sender));
		break;
	case LINE_WITHDRAW:
	case LINE_LEAVE:
		wards_release(keeper, wards_find(keeper, errand->sender), message->kind == LINE_LEAVE);
		break;
	case LINE_REAPED:
		if (!wards_is_alive(message->pid))
			wards_note_death(keeper, message->pid, message->status);
		break;
	case LINE_JOIN:
		if (errand->asker >= 0)
			admit(keeper, errand);
		return;
	default:
		if (errand->asker >= 0)
			fetch(keeper, errand);
		return;
	}
	if (errand->asker >= 0)
		fd_send(errand->asker, &errand->answer, sizeof(errand->answer), NULL, 0);
}

/* An empty message has a sender, and the end of the line has none. */
void errands_serve(struct keeper *keeper)
{
	for (unsigned int i = 0; i < BATCH; i++) {
		struct errand errand = { 0 };
		struct fd_parcel parcel;
		ssize_t size = fd_receive(keeper->line, &errand.message, sizeof(errand.message), &parcel,
		                          MSG_DONTWAIT | MSG_TRUNC);

		if (size < 0)
			return;
		if (size == 0 && !parcel.sender) {
			fd_close(&keeper->line);
			fd_close(&keeper->tap_maker);
			fd_close(&keeper->ranker);
			return;
		}
		terminate_text(errand.message.name);
		terminate_text(errand.message.source);
		errand.sender = parcel.sender;
		errand.asker = parcel.fds[0];
		if (size == sizeof(errand.message) &&
		    (errand.asker < 0 || fcntl(errand.asker, F_SETFL, O_NONBLOCK) == 0))
			serve(keeper, &errand);
		for (size_t j = 0; j < parcel.count; j++)
			close(parcel.fds[j]);
		wards_end_overdue(keeper);
	}
}
