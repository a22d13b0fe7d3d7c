#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "requests.h"

static int send_descriptor(int program, int fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(fd))];
	} control = { .bytes = { 0 } };
	const struct msghdr message = {
		.msg_iov = &(struct iovec){ (char[]){ 0 }, 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	control.header.cmsg_len = CMSG_LEN(sizeof(fd));
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof(fd));
	return sendmsg(program, &message, 0) < 0 ? -1 : 0;
}

bool hand_over(int client, const char *path, size_t size, bool may_wait)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int program, code = 0;

	if (!size || size > sizeof(address.sun_path)) {
		frame_send_error(client, EINVAL, "a socket's path has 1 to %zu bytes",
		                 sizeof(address.sun_path));
		return true;
	}
	memcpy(address.sun_path, path, size);
	program = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (may_wait ? 0 : SOCK_NONBLOCK), 0);
	if (program < 0 ||
	    connect(program, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + size) <
	            0 ||
	    send_descriptor(program, client) < 0)
		code = errno;
	if (program >= 0)
		close(program);
	if (code == EAGAIN && !may_wait)
		return false;
	if (code)
		frame_send_error(client, code, "cannot reach the socket %s%.*s", *path ? "" : "@",
		                 (int)size - !*path, path + !*path);
	return true;
}
