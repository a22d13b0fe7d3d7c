#include "leftovers.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"

static void drop(struct leftovers *leftovers, size_t index)
{
	struct leftover *one = &leftovers->all[index];

	fd_close(&one->socket);
	fd_close(&one->bytes);
	memmove(one, one + 1, (--leftovers->count - index) * sizeof(*one));
}

void leftovers_take(struct leftovers *leftovers, int fd)
{
	int ends[2];

	if (leftovers->count == LEFTOVERS_MAX)
		drop(leftovers, 0);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
		return;
	leftovers->all[leftovers->count++] = (struct leftover){ dup(fd), ends[0] };
	dup2(ends[1], fd);
	close(ends[1]);
}

/* Returns whether there is more to send later. */
static bool send_some(const struct leftover *one)
{
	char bytes[1 << 15];
	ssize_t size;

	while ((size = recv(one->bytes, bytes, sizeof(bytes), MSG_PEEK)) > 0) {
		size = send(one->socket, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
		if (size < 0)
			return errno == EAGAIN;
		recv(one->bytes, bytes, size, 0);
	}
	return false;
}

void leftovers_send(struct leftovers *leftovers)
{
	for (size_t i = leftovers->count; i-- > 0;)
		if (!send_some(&leftovers->all[i]))
			drop(leftovers, i);
}
