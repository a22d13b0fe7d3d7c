#include "client/keeper.h"

#include <errno.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "client/control.h"

static int connect_and_send(int home, uint64_t family, struct client_message message)
{
	int fd = home_connect_or_delete(home, home_family_stem(family).text, KEEPER_SUFFIX);

	if (fd >= 0 && fd_send(fd, &message, sizeof(message), NULL, 0) < 0)
		fd_close(&fd);
	return fd;
}

/* A token has to fit a JSON integer, and cannot be 0. */
int keeper_become_owner(int home, uint64_t family, uint64_t *token, struct error *error)
{
	int fd;

	if (getrandom(token, sizeof(*token), 0) < 0)
		return fail_errno(error, "cannot draw a random number");
	*token = *token >> 1 | 1;
	fd = connect_and_send(home, family, (struct client_message){ CLIENT_SET_TOKEN, 0, *token });
	if (fd < 0 && errno == ECONNREFUSED)
		errno = ENOENT;
	return fd < 0 ? fail_errno(error, "cannot reach the family's keeper") : fd;
}

/* The keeper closes a connection that has been shut only after it has obeyed all that came on it. */
static bool tell_and_wait(int home, uint64_t family, struct client_message message)
{
	int fd = connect_and_send(home, family, message);
	const bool is_done = fd >= 0 && shutdown(fd, SHUT_WR) == 0 &&
	                     PERSIST(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, PATIENCE_MS)) > 0;

	fd_close(&fd);
	return is_done;
}

bool keeper_stop_tree(int home, uint64_t family, uint32_t top, uint32_t spared)
{
	return tell_and_wait(home, family, (struct client_message){ CLIENT_STOP_TREE, top, spared });
}

void keeper_permit_port(int home, uint64_t family, uint32_t serial, uint16_t port)
{
	tell_and_wait(home, family, (struct client_message){ CLIENT_PERMIT_PORT, serial, port });
}
