#include "hand_over.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "frame.h"

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

/* One byte, with room for a descriptor. */
#define MESSAGE_WITH(control)                                                                                \
	{                                                                                                    \
		.msg_iov = &(struct iovec){ (char[]){ 0 }, 1 }, .msg_iovlen = 1, .msg_control = &(control),  \
		.msg_controllen = sizeof(control)                                                            \
	}

static int send_descriptor(int program, int fd)
{
	union control control = { .bytes = { 0 } };
	const struct msghdr message = MESSAGE_WITH(control);

	control.header.cmsg_len = CMSG_LEN(sizeof(fd));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
	return sendmsg(program, &message, 0) < 0 ? -1 : 0;
}

int hand_over_take(int connection)
{
	union control control = { .bytes = { 0 } };
	struct msghdr message = MESSAGE_WITH(control);
	int client = -1;

	if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) > 0 && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(&client, control.bytes + CMSG_LEN(0), sizeof(client));
	return client;
}

int hand_over_to(int client, const char *path, size_t size, bool may_wait)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int program, code = 0;

	memcpy(address.sun_path, path, size);
	program = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (may_wait ? 0 : SOCK_NONBLOCK), 0);
	if (program < 0 ||
	    connect(program, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + size) <
	            0 ||
	    send_descriptor(program, client) < 0)
		code = errno;
	if (program >= 0)
		close(program);
	return code;
}

bool hand_over(int client, const char *path, size_t size, bool may_wait)
{
	const size_t room = sizeof(((struct sockaddr_un *)0)->sun_path);
	int code;

	if (!size || size > room) {
		frame_send_error(client, EINVAL, "a socket's path has 1 to %zu bytes", room);
		return true;
	}
	code = hand_over_to(client, path, size, may_wait);
	if (code == EAGAIN && !may_wait)
		return false;
	if (code)
		frame_send_error(client, code, "cannot reach the socket %s%.*s", *path ? "" : "@",
		                 (int)size - !*path, path + !*path);
	return true;
}
