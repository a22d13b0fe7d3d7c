#include "family/line.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "family/keeper.h"

int name_numbered(char name[NAME_SIZE], const char *base, uint32_t index, struct error *error)
{
	if (snprintf(name, NAME_SIZE, "%s-%u", base, index) >= NAME_SIZE)
		return fail(error, "the name '%s-%u' is over %d bytes; choose a shorter one", base, index,
		            NAME_MAX_BYTES);
	return 0;
}

static int ask(int line, const struct line_message *message, struct error *error)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(error, "cannot make a socket for the keeper's answer");
	if (fd_send(line, message, sizeof(*message), &pair[1], 1) < 0) {
		if (errno == EPIPE || errno == ECONNRESET)
			error_set(error, "the family's keeper has been killed; start a new VM to fork from");
		else
			error_set_errno(error, "cannot reach the family's keeper");
		fd_close(&pair[0]);
	}
	close(pair[1]);
	return pair[0];
}

static int hear(int pending, struct line_answer *answer, struct fd_parcel *parcel, struct error *error)
{
	ssize_t size = fd_receive(pending, answer, sizeof(*answer), parcel, 0);

	close(pending);
	if (size != sizeof(*answer))
		return fail(error,
		            "the family's keeper was killed or is out of descriptors; end some clones, or "
		            "raise the hard limit on open files (ulimit -Hn)");
	if (!answer->refused)
		return 0;
	*error = answer->error;
	return -1;
}

static int consult(int line, const struct line_message *message, struct error *error)
{
	struct line_answer answer;
	struct fd_parcel parcel;
	int pending = ask(line, message, error);

	return pending < 0 ? -1 : hear(pending, &answer, &parcel, error);
}

int member_check_room(const struct member *member, const char *base, uint32_t count, struct error *error)
{
	struct line_message message = { .kind = LINE_CHECK, .count = count };

	copy_text(message.name, base);
	return consult(member->line, &message, error);
}

int member_join_begin(const struct member *member, const char *name, int64_t timeout_ns, struct error *error)
{
	(void)timeout_ns;
	struct line_message message = { .kind = LINE_JOIN, .source_serial = member->serial };

	copy_text(message.name, name);
	copy_text(message.source, member->name);
	return ask(member->line, &message, error);
}

int member_join_finish(struct member *member, int pending, struct error *error)
{
	struct line_answer answer;
	struct fd_parcel parcel;

	if (hear(pending, &answer, &parcel, error) < 0)
		return -1;
	if (parcel.count != 2) {
		errno = EMFILE;
		return fail_errno(error, "cannot receive the VM's record and socket");
	}
	member->record = parcel.fds[0];
	member->listener = parcel.fds[1];
	member->serial = answer.serial;
	copy_text(member->name, answer.name);
	return 0;
}

int member_join_as_template(struct member *member, const char *name, struct error *error)
{
	int pending = member_join_begin(member, name, 0, error);

	return pending < 0 ? -1 : member_join_finish(member, pending, error);
}

int member_open_record(const struct member *member)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", member->record);
	return open(path, O_RDONLY | O_CLOEXEC);
}

int member_open_pagemap(const struct member *member)
{
	(void)member;
	return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
}

void member_withdraw(struct member *member)
{
	struct line_message message = { .kind = LINE_WITHDRAW };
	struct error ignored;

	consult(member->line, &message, &ignored);
}

void member_leave(struct member *member, const struct ending *ending)
{
	struct line_message message = { .kind = LINE_LEAVE };

	record_set_ending(member->record, ending);
	fd_send(member->line, &message, sizeof(message), NULL, 0);
}

void member_reap(const struct member *member)
{
	struct line_message message = { .kind = LINE_REAPED };

	while ((message.pid = peek_dead_child(&message.status)) > 0) {
		fd_send(member->line, &message, sizeof(message), NULL, 0);
		waitpid(message.pid, NULL, 0);
	}
}
