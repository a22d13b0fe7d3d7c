#include "family/keeper_socket.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"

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

int keeper_await(int pending, struct keeper_answer *answer, struct fd_parcel *parcel, struct error *error)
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

int keeper_await_fd(int pending, struct keeper_answer *answer, struct error *error)
{
	struct fd_parcel parcel;

	if (keeper_await(pending, answer, &parcel, error) < 0)
		return -1;
	errno = EMFILE;
	return parcel.count ? parcel.fds[0]
	                    : fail_errno(error, "cannot receive a descriptor from the keeper");
}

int keeper_fetch(int keeper, const struct keeper_request *message, struct keeper_answer *answer,
                 struct error *error)
{
	int pending = keeper_ask(keeper, message, error);
	int fd = pending < 0 ? -1 : keeper_await_fd(pending, answer, error);

	fd_close(&pending);
	return fd;
}

void keeper_reply(int asker, struct keeper_answer *answer, int fd)
{
	answer->refused = fd < 0;
	fd_send(asker, answer, sizeof(*answer), &fd, fd >= 0);
}
