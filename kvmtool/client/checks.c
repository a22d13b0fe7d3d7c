#include "client/checks.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "family/lineage.h"

/* The kernel gives the pid of the process that called listen(2), or 0 if that is in another pid namespace. */
static pid_t keeper_of(int socket)
{
	struct ucred peer = { 0 };

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.pid;
}

/* A keeper leads a session that none of its VMs can leave, and whose number outlasts it. */
bool check_process_is_of_family(int socket, pid_t pid)
{
	const pid_t keeper = keeper_of(socket), session = pid > 1 && keeper ? getsid(pid) : -1;

	return session > 0 && (session == keeper || session == getsid(keeper));
}

bool check_keeper_lives(int socket)
{
	const pid_t keeper = keeper_of(socket);
	struct pollfd ended = { (int)syscall(SYS_pidfd_open, keeper, 0), POLLIN, 0 };
	const bool lives = ended.fd < 0 ? errno != ESRCH : poll(&ended, 1, 0) == 0;

	fd_close(&ended.fd);
	return lives;
}

int copy_check_begin(struct copy_check *check, int home, const char *source, struct error *error)
{
	int fd = record_open(home, source, &check->source, error);

	check->home = home;
	check->has_record = fd >= 0;
	if (fd < 0)
		return error->code == ENOENT ? 0 : -1;
	close(fd);
	check->next_serial = lineage_count(home, check->source.family);
	return 0;
}

/*
 * A VM can write to its own record, but can neither read nor guess another family's number. An earlier
 * release's keeper gives the next clone the serial of one that it has refused, which the lineage has counted
 * already.
 */
int copy_check_name(const struct copy_check *check, const char *name, struct record *copy,
                    struct error *error)
{
	int fd;

	if (!check->has_record)
		return name_check(name, error);
	fd = record_open(check->home, name, copy, error);
	if (fd < 0 && error->code != ENOENT)
		return -1;
	if (fd >= 0)
		close(fd);
	if (fd >= 0 && copy->family == check->source.family && copy->serial + 1 >= check->next_serial &&
	    copy->serial > check->source.serial && !strcmp(copy->source, check->source.name))
		return 0;
	return fail(error, "'%s' named '%s' as its copy, which it is not; do not trust that VM",
	            check->source.name, name);
}
