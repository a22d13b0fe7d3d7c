#include "monitor/member.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/machine.h"
#include "family/names.h"
#include "keeper/keeper.h"

static int consult(int keeper, const struct keeper_request *message, struct error *error)
{
	struct keeper_answer answer;
	struct fd_parcel parcel;
	int pending = keeper_ask(keeper, message, error);
	int result = pending < 0 ? -1 : keeper_await(pending, &answer, &parcel, error);

	fd_close(&pending);
	return result;
}

int member_check_room(const struct member *member, const char *base, uint32_t count, struct error *error)
{
	struct keeper_request message = { .kind = KEEPER_CHECK, .count = count };

	copy_text(message.name, base);
	return consult(member->keeper, &message, error);
}

int member_join_begin(const struct member *member, const struct join_request *request, struct error *error)
{
	struct keeper_request message = {
		.kind = KEEPER_JOIN,
		.source_serial = member->serial,
		.template = request->is_template,
		.waits = request->waits,
		.timeout_ns = request->timeout_ns,
		.deadline = member->deadline,
		.owner = request->owner,
		.limits = member->limits,
	};
	int pending;

	copy_text(message.name, request->name);
	copy_text(message.source, member->name);
	pending = keeper_ask(member->keeper, &message, error);
	if (pending >= 0 && member->has_cgroups)
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){ pending, POLLIN, 0 }, 1, -1));
	return pending;
}

int member_join_finish(struct member *member, int pending, struct error *error)
{
	struct keeper_answer answer;
	struct fd_parcel parcel;
	int result = keeper_await(pending, &answer, &parcel, error);

	close(pending);
	if (result < 0)
		return -1;
	if (parcel.count <= FILE_CONTROL) {
		errno = EMFILE;
		return fail_errno(error, "cannot receive the VM's record and socket");
	}
	member->record = parcel.fds[FILE_RECORD];
	member->listener = parcel.fds[FILE_CONTROL];
	member->vsock = parcel.fds[FILE_VSOCK];
	member->serial = answer.serial;
	member->allowance = answer.allowance;
	member->deadline = answer.deadline;
	member->limits = answer.limits;
	member->has_cgroups = answer.has_cgroups;
	copy_text(member->name, answer.name);
	return 0;
}

int member_start_clock(struct member *member, struct error *error)
{
	const struct keeper_request message = { .kind = KEEPER_START };

	member->deadline = allowance_end(member->allowance);
	if (member->deadline != NO_DEADLINE &&
	    fd_send(member->keeper, &message, sizeof(message), NULL, 0) < 0)
		return fail_errno(error, "cannot tell the family's keeper to start the clone's --timeout");
	return 0;
}

int member_set_deadline(struct member *member, int64_t deadline, struct error *error)
{
	const struct keeper_request message = { .kind = KEEPER_SET_DEADLINE, .deadline = deadline };

	if (consult(member->keeper, &message, error) < 0)
		return -1;
	member->deadline = deadline;
	return 0;
}

int member_join(struct member *member, const struct join_request *request, struct error *error)
{
	int pending = member_join_begin(member, request, error);

	return pending < 0 ? -1 : member_join_finish(member, pending, error);
}

static int fetch(const struct member *member, enum keeper_request_kind kind, uint32_t index)
{
	struct keeper_answer answer;
	struct error error = { 0 };
	int fd = keeper_fetch(member->keeper, &(struct keeper_request){ .kind = kind, .index = index },
	                      &answer, &error);

	if (fd < 0)
		errno = error.code ? error.code : EPIPE;
	return fd;
}

int member_open_record(const struct member *member)
{
	return fetch(member, KEEPER_RECORD, 0);
}

int member_open_pagemap(const struct member *member)
{
	return fetch(member, KEEPER_PAGEMAP, 0);
}

int member_connect_vsock(const struct member *member, uint32_t port)
{
	return fetch(member, KEEPER_DIAL, port);
}

int member_listen_vsock(struct member *member, struct error *error)
{
	const int fd = member->vsock;

	member->vsock = -1;
	errno = EMFILE;
	return fd < 0 ? fail_errno(error, "cannot receive the VM's vsock socket") : fd;
}

int member_listen_forward(const struct member *member, uint32_t place, uint32_t index, uint16_t *port,
                          struct error *error)
{
	const bool is_added = index == FORWARD_ADDED;
	const struct keeper_request message = { .kind = is_added ? KEEPER_ADD_FORWARD : KEEPER_FORWARD,
		                                .device = place,
		                                .index = is_added ? *port : index };
	struct keeper_answer answer = { 0 };
	const int fd = keeper_fetch(member->keeper, &message, &answer, error);

	*port = answer.port;
	return fd;
}

int member_start_nat(const struct member *member, uint32_t place, const uint8_t *guest_mac,
                     struct error *error)
{
	struct keeper_request message = { .kind = KEEPER_NAT, .device = place };
	struct keeper_answer answer;

	memcpy(message.mac, guest_mac, sizeof(message.mac));
	return keeper_fetch(member->keeper, &message, &answer, error);
}

int member_open_tap(const struct member *member, uint32_t place, const uint8_t *host_mac, int *lifeline,
                    struct error *error)
{
	struct keeper_request message = { .kind = KEEPER_TAP, .device = place };
	struct keeper_answer answer;

	memcpy(message.mac, host_mac, sizeof(message.mac));
	*lifeline = keeper_ask(member->keeper, &message, error);
	return *lifeline < 0 ? -1 : keeper_await_fd(*lifeline, &answer, error);
}

void member_rank_as_clone(const struct member *member)
{
	const struct keeper_request message = { .kind = KEEPER_RANK };

	fd_send(member->keeper, &message, sizeof(message), NULL, 0);
}

void member_withdraw(struct member *member)
{
	struct keeper_request message = { .kind = KEEPER_WITHDRAW };
	struct error ignored;

	consult(member->keeper, &message, &ignored);
}

void member_leave(struct member *member, const struct ending *ending)
{
	struct keeper_request message = { .kind = KEEPER_LEAVE };

	record_set_ending(member->record, ending);
	fd_send(member->keeper, &message, sizeof(message), NULL, 0);
}

pid_t member_reap(const struct member *member)
{
	struct keeper_request message = { .kind = KEEPER_REAPED };

	message.pid = peek_dead_child(&message.status);
	if (message.pid <= 0)
		return 0;
	fd_send(member->keeper, &message, sizeof(message), NULL, 0);
	waitpid(message.pid, NULL, 0);
	return message.pid;
}
