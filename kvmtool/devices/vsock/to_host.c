#include "devices/vsock/to_host.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* Returns how many bytes are dealt with. */
static size_t write_some(struct stream *stream, const struct buffers *bytes)
{
	const struct msghdr message = { .msg_iov = bytes->parts, .msg_iovlen = bytes->count };
	ssize_t size = -1;

	if (!(stream->host_shut & VIRTIO_VSOCK_SHUTDOWN_RCV)) {
		size = sendmsg(stream->watch.fd, &message, MSG_NOSIGNAL);
		if (size < 0 && errno == EAGAIN)
			return 0;
	}
	if (size < 0) {
		stream->host_shut |= VIRTIO_VSOCK_SHUTDOWN_RCV;
		size = (ssize_t)bytes->size;
	}
	stream->consumed += size;
	return size;
}

bool to_host_send(struct stream *stream, struct buffers *payload)
{
	if (payload->size > VSOCK_WINDOW - stream->backlog_size)
		return false;
	if (!stream->backlog_size)
		buffers_skip(payload, write_some(stream, payload));
	if (!payload->size)
		return true;
	if (!stream->backlog)
		stream->backlog = malloc(VSOCK_WINDOW);
	if (!stream->backlog)
		return false;
	stream->backlog_size += buffers_take(payload, stream->backlog + stream->backlog_size, payload->size);
	return true;
}

void to_host_drop_backlog(struct stream *stream)
{
	free(stream->backlog);
	stream->backlog = NULL;
	stream->backlog_size = 0;
}

static void pass_on_shutdown(struct stream *stream, uint32_t flag, int how)
{
	if (!(stream->guest_shut & ~stream->guest_shut_told & flag))
		return;
	shutdown(stream->watch.fd, how);
	stream->guest_shut_told |= flag;
}

void to_host_flush(struct stream *stream)
{
	if (stream->backlog_size) {
		struct iovec all = { stream->backlog, stream->backlog_size };
		size_t size = write_some(stream, &(struct buffers){ &all, 1, all.iov_len });

		stream->backlog_size -= size;
		memmove(stream->backlog, stream->backlog + size, stream->backlog_size);
	}
	if (!stream->backlog_size)
		to_host_drop_backlog(stream);
	if (!stream->backlog_size && stream->state == STREAM_CLOSED)
		return;
	pass_on_shutdown(stream, VIRTIO_VSOCK_SHUTDOWN_RCV, SHUT_RD);
	if (!stream->backlog_size)
		pass_on_shutdown(stream, VIRTIO_VSOCK_SHUTDOWN_SEND, SHUT_WR);
}
