#include "devices/vsock/stream.h"

#include <stdlib.h>

#include "base/util.h"
#include "devices/machine.h"
#include "devices/vsock/greeting.h"
#include "devices/vsock/to_guest.h"
#include "devices/vsock/to_host.h"

static void take_events(void *context, struct watch *watch)
{
	struct machine *machine = context;
	struct stream *stream = container_of(watch, struct stream, watch);
	struct vsock *vsock = stream->vsock;

	if (watch->revents & (POLLIN | POLLRDHUP | POLLHUP))
		stream->readable = true;
	if (watch->revents & (POLLRDHUP | POLLHUP))
		stream->input_ended = true;
	if (watch->revents & (POLLHUP | POLLERR))
		stream->host_shut |= VIRTIO_VSOCK_SHUTDOWN_RCV;
	if (stream->state == STREAM_CALLING && stream->host_shut)
		stream_close(stream, true);
	stream_advance(machine, stream);
	virtqueue_publish(machine, &vsock->virtio, VSOCK_RECEIVE);
}

bool stream_check_room(struct machine *machine, struct vsock *vsock)
{
	if (vsock->socket_count < VSOCK_MAX_SOCKETS)
		return true;
	if (!vsock->has_been_full)
		machine_notice(machine, "A vsock connection was refused: a VM can have %d; close some",
		               VSOCK_MAX_SOCKETS);
	vsock->has_been_full = true;
	return false;
}

struct stream *stream_add(struct vsock *vsock, enum stream_state state)
{
	struct stream *stream = malloc(sizeof(*stream));

	if (!stream)
		return NULL;
	*stream = (struct stream){ .vsock = vsock, .state = state, .watch.fd = -1 };
	TAILQ_INSERT_HEAD(&vsock->all, stream, link);
	vsock->count++;
	return stream;
}

struct stream *stream_create(struct machine *machine, struct vsock *vsock, int fd, enum stream_state state)
{
	bool full = vsock->count >= VSOCK_MAX_STREAMS || (fd >= 0 && !stream_check_room(machine, vsock));
	struct stream *stream = full ? NULL : stream_add(vsock, state);

	if (!stream) {
		fd_close(&fd);
		return NULL;
	}
	if (fd >= 0) {
		loop_add(machine->loop, &stream->watch, fd, take_events, machine);
		vsock->socket_count++;
	}
	return stream;
}

bool stream_is_known_to_guest(const struct stream *stream)
{
	if (stream->state == STREAM_CLOSED)
		return stream->owed;
	return stream->state != STREAM_GREETING && stream->owed != VIRTIO_VSOCK_OP_REQUEST;
}

struct stream *stream_find(const struct vsock *vsock, uint32_t host_port, uint32_t guest_port)
{
	struct stream *stream;

	TAILQ_FOREACH (stream, &vsock->all, link)
		if (stream->host_port == host_port && stream->guest_port == guest_port &&
		    stream_is_known_to_guest(stream))
			return stream;
	return NULL;
}

void stream_close(struct stream *stream, bool tell)
{
	stream->owed = tell && stream_is_known_to_guest(stream) ? VIRTIO_VSOCK_OP_RST : 0;
	stream->state = STREAM_CLOSED;
	stream->guest_shut = SHUT_BOTH;
}

void stream_disown(struct stream *stream)
{
	stream_close(stream, true);
	to_host_drop_backlog(stream);
	stream->vsock->socket_count -= stream->watch.fd >= 0;
	stream->watch.fd = -1;
}

/* Returns false if the packet ends the connection. */
static bool take_packet(struct stream *stream, const struct virtio_vsock_hdr *header, struct buffers *payload)
{
	if (stream->state == STREAM_CALLING) {
		stream->state = STREAM_OPEN;
		stream->readable = true;
		return header->op == VIRTIO_VSOCK_OP_RESPONSE && greeting_answer(stream);
	}
	switch (header->op) {
	case VIRTIO_VSOCK_OP_RW:
		buffers_limit(payload, header->len);
		return payload->size == header->len && !(stream->guest_shut & VIRTIO_VSOCK_SHUTDOWN_SEND) &&
		       to_host_send(stream, payload);
	case VIRTIO_VSOCK_OP_SHUTDOWN:
		stream->guest_shut |= header->flags & SHUT_BOTH;
		return stream->guest_shut != SHUT_BOTH;
	case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
		if (!stream->owed)
			stream->owed = VIRTIO_VSOCK_OP_CREDIT_UPDATE;
		return true;
	default:
		return header->op == VIRTIO_VSOCK_OP_CREDIT_UPDATE;
	}
}

void stream_receive(struct stream *stream, const struct virtio_vsock_hdr *header, struct buffers *payload)
{
	stream->guest_window = header->buf_alloc;
	stream->guest_consumed = header->fwd_cnt;
	if (stream->state == STREAM_CLOSED || !take_packet(stream, header, payload))
		stream_close(stream, header->op != VIRTIO_VSOCK_OP_RST);
}

/* One that starves again goes to the back, so that a flood cannot take every buffer. */
static void set_starved(struct stream *stream, bool starved)
{
	if (stream->starved)
		TAILQ_REMOVE(&stream->vsock->starved, stream, starved_link);
	if (starved)
		TAILQ_INSERT_TAIL(&stream->vsock->starved, stream, starved_link);
	stream->starved = starved;
}

/* poll(2) goes on reporting a hang-up, so a socket that has had one is watched only while it can be read. */
static short wanted_events(const struct stream *stream)
{
	int events = stream->backlog_size ? POLLOUT : 0;

	if (stream->state == STREAM_GREETING || to_guest_has_room(stream))
		events |= POLLIN;
	if (stream->state == STREAM_OPEN && !stream->input_ended)
		events |= POLLRDHUP;
	if (!(stream->host_shut & VIRTIO_VSOCK_SHUTDOWN_RCV))
		events |= POLLHUP;
	return (short)events;
}

void stream_destroy(struct stream *stream)
{
	set_starved(stream, false);
	TAILQ_REMOVE(&stream->vsock->all, stream, link);
	stream->vsock->count--;
	free(stream);
}

bool stream_advance(struct machine *machine, struct stream *stream)
{
	bool fed;

	if (stream->state == STREAM_GREETING)
		greeting_read(machine, stream);
	to_host_flush(stream);
	fed = to_guest_send(machine, stream);
	set_starved(stream, !fed);
	if (stream->state == STREAM_CLOSED && !stream->backlog_size && stream->watch.fd >= 0) {
		loop_remove(machine->loop, &stream->watch);
		stream->vsock->socket_count--;
	}
	if (stream->watch.fd >= 0)
		loop_set_events(machine->loop, &stream->watch, wanted_events(stream));
	else if (fed)
		stream_destroy(stream);
	return fed;
}
