#include "keeper/user_host.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/installed.h"
#include "base/util.h"

int user_host_listen(uint16_t *port, struct error *error)
{
	struct sockaddr_in address = { AF_INET, htons(*port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int reuse = *port != 0;
	socklen_t size = sizeof(address);

	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof(reuse)) == 0 &&
	    bind(fd, &address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
	    getsockname(fd, &address, &size) == 0) {
		*port = ntohs(address.sin_port);
		return fd;
	}
	if (*port && (errno == EADDRINUSE || errno == EACCES))
		error_set(error,
		          "cannot listen on 127.0.0.1:%u: %s; give the forward another host port, or none",
		          *port, strerror(errno));
	else
		error_set_errno(error, "cannot listen on 127.0.0.1 for a forwarded port");
	fd_close(&fd);
	return -1;
}

/* The program is open already, since the account may be unable to enter its folder. */
static noreturn void become_nat(int program, int link, const struct confinement *confinement)
{
	const char *const argv[] = { NAT_PROGRAM, confinement->on ? NULL : NAT_UNCONFINED, NULL };
	struct error error;
	sigset_t none;

	setpgid(0, 0);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (dup2(link, STDIN_FILENO) >= 0 && account_become(&confinement->account, &error) == 0) {
		fd_close_others(&program, 1);
		fexecve(program, (char *const *)argv, environ);
	}
	_exit(EXIT_FATAL);
}

static int open_link(const struct card_spec *spec, const uint8_t guest_mac[ETH_ALEN], int ends[2])
{
	struct nat_setup setup = { NAT_VERSION, spec->forward_count, spec->guest_ip, { 0 }, spec->policy };
	const int room = MIB;

	memcpy(setup.guest_mac, guest_mac, ETH_ALEN);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	for (size_t i = 0; i < 2; i++)
		setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
	return fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0 ? -1
	                                               : fd_send(ends[0], &setup, sizeof(setup), NULL, 0);
}

int user_host_start_nat(const struct card_spec *spec, const uint8_t guest_mac[ETH_ALEN],
                        const struct confinement *confinement, pid_t *pid, struct error *error)
{
	int program, ends[2] = { -1, -1 };
	char path[PATH_MAX];

	*pid = -1;
	if (installed_path(NAT_PROGRAM, path, error) < 0)
		return -1;
	program = open(path, O_PATH | O_CLOEXEC);
	if (program >= 0 && access(path, X_OK) == 0 && open_link(spec, guest_mac, ends) == 0)
		*pid = fork();
	if (*pid == 0)
		become_nat(program, ends[1], confinement);
	if (*pid < 0) {
		error_set_errno(error, "cannot start %s", path);
		fd_close(&ends[0]);
	}
	fd_close(&program);
	fd_close(&ends[1]);
	return ends[0];
}
