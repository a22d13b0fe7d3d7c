#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"

enum { RETRY_MS = 100 };

union control {
	struct cmsghdr aligned;
	char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(FD_SEND_MAX * sizeof(int))];
};

bool fd_await_retry(int *tries)
{
	if (errno == EINTR)
		return true;
	if ((errno != ENOMEM && errno != ENOBUFS) || ++*tries > RETRY_MS)
		return false;
	poll(NULL, 0, 1);
	return true;
}

int fd_send(int socket, const void *message, size_t size, const int *fds, size_t count)
{
	union control control = { 0 };
	struct iovec data = { (void *)message, size };
	struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };

	if (count) {
		header.msg_control = &control;
		header.msg_controllen = CMSG_SPACE(count * sizeof(int));
		control.aligned.cmsg_len = CMSG_LEN(count * sizeof(int));
		control.aligned.cmsg_level = SOL_SOCKET;
		control.aligned.cmsg_type = SCM_RIGHTS;
		memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
	}
	return PERSIST(sendmsg(socket, &header, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

static void unpack(struct cmsghdr *item, struct fd_parcel *parcel)
{
	struct ucred credentials;
	int fd;

	if (item->cmsg_type == SCM_CREDENTIALS) {
		memcpy(&credentials, CMSG_DATA(item), sizeof(credentials));
		parcel->sender = credentials.pid;
		return;
	}
	for (size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(fd)) {
		memcpy(&fd, CMSG_DATA(item) + at, sizeof(fd));
		if (parcel->count < FD_PASS_MAX)
			parcel->fds[parcel->count++] = fd;
		else
			close(fd);
	}
}

ssize_t fd_receive(int socket, void *message, size_t size, struct fd_parcel *parcel, int flags)
{
	union control control;
	struct iovec data = { message, size };
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(FD_PASS_MAX * sizeof(int)),
	};
	ssize_t received = PERSIST(recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC));

	*parcel = (struct fd_parcel){ .fds = { -1, -1, -1 } };
	if (received < 0)
		return -1;
	for (struct cmsghdr *item = CMSG_FIRSTHDR(&header); item; item = CMSG_NXTHDR(&header, item))
		unpack(item, parcel);
	return received;
}

ssize_t fd_receive_many(int socket, void *message, size_t size, int *fds, size_t *count)
{
	union control control;
	struct iovec data = { message, size };
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_SPACE(FD_SEND_MAX * sizeof(int)),
	};
	const ssize_t received = PERSIST(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
	const struct cmsghdr *item = received < 0 ? NULL : CMSG_FIRSTHDR(&header);

	*count = item ? (item->cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
	if (item)
		memcpy(fds, CMSG_DATA(item), *count * sizeof(int));
	return received;
}

void fd_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static int ascending(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

void fd_close_others(int *keep, size_t count)
{
	int next = STDERR_FILENO + 1;

	qsort(keep, count, sizeof(*keep), ascending);
	for (size_t i = 0; i < count; i++) {
		if (keep[i] > next)
			close_range(next, keep[i] - 1, 0);
		if (keep[i] >= next)
			next = keep[i] + 1;
	}
	close_range(next, ~0U, 0);
}

void fd_list_add(struct fd_list *list, int fd)
{
	if (list->count == list->room) {
		list->room = 2 * list->room + 16;
		list->fds = reallocarray(list->fds, list->room, sizeof(*list->fds));
		if (!list->fds)
			_exit(EXIT_FATAL);
	}
	list->fds[list->count++] = fd;
}

void fd_list_close_others(struct fd_list *list)
{
	fd_close_others(list->fds, list->count);
	free(list->fds);
	*list = (struct fd_list){ 0 };
}

void fd_silence(int fd)
{
	int null = open("/dev/null", O_RDWR);

	if (null < 0 || null == fd)
		return;
	dup2(null, fd);
	close(null);
}
