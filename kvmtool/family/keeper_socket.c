#include "family/keeper_socket.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "family/names.h"
#include "keeper/keeper.h"

int name_numbered(char name[NAME_SIZE], const char *base, uint32_t index, struct error *error)
{
	if (snprintf(name, NAME_SIZE, "%s-%u", base, index) >= NAME_SIZE)
		return fail(error, "the name '%s-%u' is over %d bytes; choose a shorter one", base, index,
		            NAME_MAX_BYTES);
	return 0;
}

int64_t allowance_end(struct allowance allowance)
{
	const int64_t now = now_ns();

	return MIN(now + MIN(allowance.time_ns, NO_DEADLINE - now), allowance.latest);
}

int keeper_ask(int keeper, const struct keeper_request *message, struct error *error)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(error, "cannot make a socket for the keeper's answer");
	if (fd_send(keeper, message, sizeof(*message), &pair[1], 1) < 0) {
		if (errno == EPIPE || errno == ECONNRESET)
			error_set(error, "the family's keeper has been killed; start a new VM to fork from");
		else
			error_set_errno(error, "cannot reach the family's keeper");
		fd_close(&pair[0]);
	}
	close(pair[1]);
	return pair[0];
}

static int hear(int pending, struct keeper_answer *answer, struct fd_parcel *parcel, struct error *error)
{
	ssize_t size = fd_receive(pending, answer, sizeof(*answer), parcel, 0);

	if (size != sizeof(*answer))
		return fail(error,
		            "the family's keeper was killed or is out of descriptors; end some clones, or "
		            "raise the hard limit on open files (ulimit -Hn)");
	if (!answer->refused)
		return 0;
	*error = answer->error;
	return -1;
}

static int consult(int keeper, const struct keeper_request *message, struct error *error)
{
	struct keeper_answer answer;
	struct fd_parcel parcel;
	int pending = keeper_ask(keeper, message, error);
	int result = pending < 0 ? -1 : hear(pending, &answer, &parcel, error);

	fd_close(&pending);
	return result;
}

int keeper_hear(int pending, struct keeper_answer *answer, struct error *error)
{
	struct fd_parcel parcel;

	if (hear(pending, answer, &parcel, error) < 0)
		return -1;
	errno = EMFILE;
	return parcel.count ? parcel.fds[0]
	                    : fail_errno(error, "cannot receive a descriptor from the keeper");
}

int keeper_fetch(int keeper, const struct keeper_request *message, struct keeper_answer *answer,
                 struct error *error)
{
	int pending = keeper_ask(keeper, message, error);
	int fd = pending < 0 ? -1 : keeper_hear(pending, answer, error);

	fd_close(&pending);
	return fd;
}

void keeper_reply(int asker, struct keeper_answer *answer, int fd)
{
	answer->refused = fd < 0;
	fd_send(asker, answer, sizeof(*answer), &fd, fd >= 0);
}

int member_check_room(const struct member *member, const char *base, uint32_t count, struct error *error)
{
	struct keeper_request message = { .kind = KEEPER_CHECK, .count = count };

	copy_text(message.name, base);
	return consult(member->keeper, &message, error);
}

static int ask_to_join(const struct member *member, const char *name, struct keeper_request message,
                       struct error *error)
{
	int pending;

	message.kind = KEEPER_JOIN;
	message.source_serial = member->serial;
	message.deadline = member->deadline;
	copy_text(message.name, name);
	copy_text(message.source, member->name);
	pending = keeper_ask(member->keeper, &message, error);
	if (pending >= 0 && member->has_cgroups)
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){ pending, POLLIN, 0 }, 1, -1));
	return pending;
}

int member_join_begin(const struct member *member, const char *name, int64_t timeout_ns, bool waits,
                      struct error *error)
{
	return ask_to_join(member, name, (struct keeper_request){ .timeout_ns = timeout_ns, .waits = waits },
	                   error);
}

int member_join_finish(struct member *member, int pending, struct error *error)
{
	struct keeper_answer answer;
	struct fd_parcel parcel;
	int result = hear(pending, &answer, &parcel, error);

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

int member_join_as_template(struct member *member, const char *name, struct error *error)
{
	int pending = ask_to_join(member, name, (struct keeper_request){ .template = true }, error);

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
