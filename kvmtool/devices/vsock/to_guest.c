#include "devices/vsock/to_guest.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/util.h"

enum { MAX_PAYLOAD = 64 << 10, BATCH_PACKETS = 64, BATCH_PARTS = CHAIN_MAX_BUFFERS };

static bool take_buffer(struct machine *machine, struct vsock *vsock, struct chain *chain)
{
	if (!virtqueue_pop(machine, &vsock->virtio, VSOCK_RECEIVE, chain))
		return false;
	if (chain->writable.size > sizeof(struct virtio_vsock_hdr))
		return true;
	virtio_break(machine, &vsock->virtio, "a receive buffer has no room for data");
	return false;
}

/* Leaves `chain` at the place for `size` bytes of payload, which must be filled before it is published. */
static void push_packet(struct machine *machine, struct stream *stream, struct chain *chain, uint16_t op,
                        uint32_t size)
{
	const struct virtio_vsock_hdr header = {
		.src_cid = VSOCK_HOST_CID,
		.dst_cid = stream->vsock->config.guest_cid,
		.src_port = stream->host_port,
		.dst_port = stream->guest_port,
		.len = size,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.op = op,
		.flags = op == VIRTIO_VSOCK_OP_SHUTDOWN ? stream->host_shut : 0,
		.buf_alloc = VSOCK_WINDOW,
		.fwd_cnt = stream->consumed,
	};

	stream->announced = stream->consumed;
	stream->sent += size;
	buffers_put(&chain->writable, &header, sizeof(header));
	buffers_limit(&chain->writable, size);
	virtqueue_push(machine, &stream->vsock->virtio, VSOCK_RECEIVE, chain->head, sizeof(header) + size);
}

static bool send_control(struct machine *machine, struct stream *stream, uint16_t op)
{
	struct chain chain;

	if (!take_buffer(machine, stream->vsock, &chain))
		return false;
	push_packet(machine, stream, &chain, op, 0);
	return true;
}

static uint32_t credit(const struct stream *stream)
{
	uint32_t unread = stream->sent - stream->guest_consumed;

	return unread < stream->guest_window ? stream->guest_window - unread : 0;
}

static bool is_forwarding(const struct stream *stream)
{
	return stream->state == STREAM_OPEN && !(stream->guest_shut & VIRTIO_VSOCK_SHUTDOWN_RCV) &&
	       !(stream->host_shut & VIRTIO_VSOCK_SHUTDOWN_SEND);
}

bool to_guest_has_room(const struct stream *stream)
{
	return is_forwarding(stream) && !stream->starved && credit(stream);
}

/* A read stops short at a message that carries descriptors, hence the loop. */
static bool fill(int fd, struct buffers *batch)
{
	while (batch->size) {
		ssize_t size = readv(fd, batch->parts, (int)batch->count);

		if (size <= 0)
			return false;
		buffers_skip(batch, size);
	}
	return true;
}

/* Linux offers buffers of one page. Knowing how much is waiting lets one read fill many of them. */
static bool send_data(struct machine *machine, struct stream *stream)
{
	struct iovec parts[BATCH_PARTS];
	struct buffers batch = { .parts = parts };
	struct chain chain;
	bool has_buffers = true;
	int waiting = 0;

	ioctl(stream->watch.fd, FIONREAD, &waiting);
	for (int packets = 0; waiting > 0 && credit(stream) && packets < BATCH_PACKETS; packets++) {
		size_t size = MIN(MIN((uint32_t)waiting, credit(stream)), MAX_PAYLOAD);

		has_buffers = take_buffer(machine, stream->vsock, &chain);
		if (!has_buffers)
			break;
		if (batch.count + chain.writable.count > BATCH_PARTS) {
			virtqueue_unpop(&stream->vsock->virtio, VSOCK_RECEIVE, 1);
			break;
		}
		size = MIN(size, chain.writable.size - sizeof(struct virtio_vsock_hdr));
		push_packet(machine, stream, &chain, VIRTIO_VSOCK_OP_RW, size);
		memcpy(parts + batch.count, chain.writable.parts, chain.writable.count * sizeof(*parts));
		batch.count += chain.writable.count;
		batch.size += size;
		waiting -= (int)size;
	}
	stream->readable = waiting > 0;
	if (!fill(stream->watch.fd, &batch))
		stream_close(stream, true);
	return has_buffers;
}

/* A guest may keep to its own window when that is smaller than ours. */
static bool needs_credit(const struct stream *stream)
{
	return stream->consumed - stream->announced > MIN(stream->guest_window, VSOCK_WINDOW) / 4;
}

static bool send_owed(struct machine *machine, struct stream *stream)
{
	if (stream->owed && !send_control(machine, stream, stream->owed))
		return false;
	stream->owed = 0;
	return true;
}

static bool send_shutdown(struct machine *machine, struct stream *stream)
{
	if (stream->input_ended && (!stream->readable || !is_forwarding(stream)))
		stream->host_shut |= VIRTIO_VSOCK_SHUTDOWN_SEND;
	if (stream->host_shut == stream->host_shut_told)
		return true;
	if (!send_control(machine, stream, VIRTIO_VSOCK_OP_SHUTDOWN))
		return false;
	stream->host_shut_told = stream->host_shut;
	if (stream->host_shut == SHUT_BOTH)
		stream_close(stream, false);
	return true;
}

bool to_guest_send(struct machine *machine, struct stream *stream)
{
	if (!send_owed(machine, stream))
		return false;
	if (stream->readable && is_forwarding(stream) && !send_data(machine, stream))
		return false;
	if (stream->state == STREAM_OPEN && !send_shutdown(machine, stream))
		return false;
	if (stream->state == STREAM_OPEN && needs_credit(stream))
		stream->owed = VIRTIO_VSOCK_OP_CREDIT_UPDATE;
	return send_owed(machine, stream);
}
