#include "keeper/ranker.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "keeper/proc.h"

struct order {
	pid_t pid;
	int rank;
};

static long read_own_rank(void)
{
	int fd = open("/proc/self/oom_score_adj", O_RDONLY | O_CLOEXEC);
	char text[16] = "";

	(void)!read(fd, text, sizeof(text) - 1);
	fd_close(&fd);
	return strtol(text, NULL, 10);
}

static void set_rank(pid_t pid, int rank)
{
	char path[48], text[16];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/oom_score_adj", pid);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd >= 0 && getsid(pid) == getsid(0))
		(void)!write(fd, text, snprintf(text, sizeof(text), "%d", rank));
	fd_close(&fd);
}

/* No VM is ranked below what the family was started with. */
static noreturn void serve(int orders, const struct confinement *confinement)
{
	const bool can_rank = proc_has_own_pids();
	const long least = read_own_rank();
	struct order order;
	struct error ignored;

	prctl(PR_SET_NAME, "lkvm-ranker");
	(void)!chdir("/");
	fd_close_others(&orders, 1);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fd_silence(fd);
	if (confine_ranker(confinement, &ignored) < 0)
		_exit(EXIT_FAILURE);
	while (PERSIST(recv(orders, &order, sizeof(order), 0)) == sizeof(order))
		if (can_rank && order.rank > least)
			set_rank(order.pid, order.rank);
	_exit(0);
}

int ranker_start(const struct confinement *confinement, struct error *error)
{
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 || (child = fork()) < 0)
		return fail_errno(error, "cannot start the family's keeper");
	if (child == 0)
		serve(ends[1], confinement);
	close(ends[1]);
	return ends[0];
}

void ranker_order(int ranker, pid_t pid, enum rank rank)
{
	send(ranker, &(struct order){ pid, rank }, sizeof(struct order), MSG_DONTWAIT | MSG_NOSIGNAL);
}
