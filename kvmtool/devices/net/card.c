#include "devices/net/card.h"

#include <errno.h>
#include <linux/virtio_ids.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "vm/vm.h"

enum { RECEIVE, TRANSMIT, QUEUES };

/* Frames that are moved in one direction before others get the VM's lock. */
enum { BATCH = 64 };

#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)

static bool make_frame(struct frame **frame)
{
	if (!*frame && (*frame = malloc(sizeof(**frame))))
		(*frame)->size = 0;
	return *frame;
}

static uint8_t *with_header(struct frame *frame)
{
	return (uint8_t *)frame + offsetof(struct frame, header);
}

static void watch_link(struct vm *vm, struct card *card)
{
	bool has_room = card->incoming && !card->incoming->size;

	if (card->link.fd >= 0)
		loop_set_events(&vm->loop, &card->link,
		                (has_room ? POLLIN : 0) | (card->link_full ? POLLOUT : 0));
}

static void lose_link(struct vm *vm, struct card *card)
{
	loop_remove(&vm->loop, &card->link);
	flows_orphan(&card->flows);
	card->link_type->lost(vm, card);
	virtqueue_serve_later(vm, &card->virtio, RECEIVE);
	virtqueue_serve_later(vm, &card->virtio, TRANSMIT);
}

/* Leaves the frame's size 0 if what came is not for the guest. Returns false if nothing came. */
static bool fetch(struct vm *vm, struct card *card, struct frame *frame)
{
	const size_t skipped = card->bare_frames ? HEADER_SIZE : 0;
	struct packet packet;
	ssize_t size;

	if (flows_owe_reset(&card->flows)) {
		flows_make_reset(&card->flows, frame);
		return true;
	}
	if (card->link.fd < 0)
		return false;
	frame->header = (struct virtio_net_hdr_v1){ 0 };
	size = read(card->link.fd, with_header(frame) + skipped, HEADER_SIZE + FRAME_MAX - skipped);
	if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
		lose_link(vm, card);
	if (size <= 0)
		return false;
	if (size + skipped < HEADER_SIZE + ETH_HLEN || size + skipped > HEADER_SIZE + FRAME_MAX)
		return true;
	frame->size = size + skipped - HEADER_SIZE;
	packet = packet_parse(frame);
	card->link_type->received(card, &packet);
	if (!flows_note_received(&card->flows, &packet))
		frame->size = 0;
	return true;
}

/* A frame may have been queued for an earlier driver, which took more offloads than this one. */
static bool suit_to_driver(const struct virtio *device, struct virtio_net_hdr_v1 *header)
{
	if (header->gso_type != VIRTIO_NET_HDR_GSO_NONE &&
	    !virtio_has_feature(device, VIRTIO_NET_F_GUEST_TSO4))
		return false;
	if (virtio_has_feature(device, VIRTIO_NET_F_GUEST_CSUM))
		return true;
	header->flags &= ~VIRTIO_NET_HDR_F_DATA_VALID;
	return !header->flags;
}

/*
 * Returns false if the frame must wait for more buffers. One that can never fit is dropped. The first buffer
 * is filled last, since the header in it counts them all.
 */
static bool deliver(struct vm *vm, struct virtio *device, struct frame *frame)
{
	const size_t total = HEADER_SIZE + frame->size;
	const size_t most =
		virtio_has_feature(device, VIRTIO_NET_F_MRG_RXBUF) ? device->state.queues[RECEIVE].size : 1;
	struct {
		uint16_t head;
		uint32_t written;
	} used[VIRTQUEUE_MAX_SIZE];
	struct chain first, next;
	size_t count = 1, done;

	if (!virtqueue_pop(vm, device, RECEIVE, &first))
		return false;
	if (!suit_to_driver(device, &frame->header)) {
		virtqueue_unpop(device, RECEIVE, 1);
		return true;
	}
	used[0].head = first.head;
	used[0].written = done = MIN(total, first.writable.size);
	for (; done < total; count++) {
		if (count >= most || !virtqueue_pop(vm, device, RECEIVE, &next)) {
			virtqueue_unpop(device, RECEIVE, count);
			return count >= most;
		}
		used[count].head = next.head;
		used[count].written = buffers_put(&next.writable, with_header(frame) + done, total - done);
		done += used[count].written;
	}
	frame->header.num_buffers = count;
	buffers_put(&first.writable, with_header(frame), used[0].written);
	for (size_t i = 0; i < count; i++)
		virtqueue_push(vm, device, RECEIVE, used[i].head, used[i].written);
	return true;
}

static void receive(struct vm *vm, struct card *card)
{
	unsigned int budget = BATCH;

	if ((card->link.fd < 0 && !card->incoming && !flows_owe_reset(&card->flows)) ||
	    !make_frame(&card->incoming))
		return;
	for (struct frame *frame = card->incoming; budget; budget--) {
		if ((!frame->size && !fetch(vm, card, frame)) ||
		    (frame->size && !deliver(vm, &card->virtio, frame)))
			break;
		frame->size = 0;
	}
	virtqueue_publish(vm, &card->virtio, RECEIVE);
	if (!budget)
		virtqueue_serve_later(vm, &card->virtio, RECEIVE);
}

/* Returns false if the link has no room. A frame that cannot be sent is dropped, as on a wire. */
static bool send_chain(struct vm *vm, struct card *card, struct buffers *buffers)
{
	const size_t skipped = card->bare_frames ? HEADER_SIZE : 0;
	struct packet packet;
	struct frame *frame;

	if (buffers->size < HEADER_SIZE + ETH_HLEN || buffers->size > HEADER_SIZE + FRAME_MAX ||
	    !make_frame(&card->outgoing))
		return true;
	frame = card->outgoing;
	frame->size = buffers_take(buffers, with_header(frame), buffers->size) - HEADER_SIZE;
	packet = packet_parse(frame);
	if (!flows_note_sent(&card->flows, &packet) || !card->link_type->sending(vm, card, &packet) ||
	    card->link.fd < 0)
		return true;
	if (write(card->link.fd, with_header(frame) + skipped, HEADER_SIZE + frame->size - skipped) >= 0)
		return true;
	if (errno == EAGAIN)
		return false;
	if (errno == EPIPE || errno == ECONNRESET)
		lose_link(vm, card);
	return true;
}

static void transmit(struct vm *vm, struct card *card)
{
	struct virtio *device = &card->virtio;
	unsigned int budget = BATCH;
	struct chain chain;

	card->link_full = false;
	for (; budget && virtqueue_pop(vm, device, TRANSMIT, &chain); budget--) {
		card->link_full = !send_chain(vm, card, &chain.readable);
		if (card->link_full) {
			virtqueue_unpop(device, TRANSMIT, 1);
			break;
		}
		virtqueue_push(vm, device, TRANSMIT, chain.head, 0);
	}
	virtqueue_publish(vm, device, TRANSMIT);
	if (!budget)
		virtqueue_serve_later(vm, device, TRANSMIT);
	if (flows_owe_reset(&card->flows))
		receive(vm, card);
}

static void link_ready(struct vm *vm, struct watch *watch)
{
	struct card *card = container_of(watch, struct card, link);

	if (watch->revents != POLLOUT)
		receive(vm, card);
	if (card->link_full)
		transmit(vm, card);
	watch_link(vm, card);
}

void card_connect(struct vm *vm, struct card *card, int fd)
{
	make_frame(&card->incoming);
	loop_add(&vm->loop, &card->link, fd, link_ready);
}

static void card_notify(struct vm *vm, struct virtio *device, unsigned int queue)
{
	struct card *card = (struct card *)device;

	(queue == RECEIVE ? receive : transmit)(vm, card);
	watch_link(vm, card);
}

static void card_inherit(struct virtio *device, struct fd_list *keep)
{
	struct card *card = (struct card *)device;

	card->link_type->inherit(card, keep);
	card->link.fd = -1;
}

/* An idle card's rings are left alone, since a write to them would cost the clone a page fault. */
static int card_attach(struct vm *vm, struct virtio *device, enum attach_reason reason, struct error *error)
{
	struct card *card = (struct card *)device;

	flows_orphan(&card->flows);
	if (flows_owe_reset(&card->flows))
		virtqueue_serve_later(vm, device, RECEIVE);
	if (card->link_full)
		virtqueue_serve_later(vm, device, TRANSMIT);
	return card->link_type->attach(vm, card, reason, error);
}

static void card_finish(struct vm *vm, struct virtio *device)
{
	struct card *card = (struct card *)device;

	if (card->link.fd >= 0)
		loop_remove(&vm->loop, &card->link);
	card->link_type->finish(card);
}

static const struct virtio_type card_type = {
	.name = "network",
	.id = VIRTIO_ID_NET,
	.queue_count = QUEUES,
	.notify = card_notify,
	.reset = virtio_do_nothing,
	.quiesce = virtio_quiesce_nothing,
	.inherit = card_inherit,
	.attach = card_attach,
	.finish = card_finish,
};

void *card_create(struct virtio_bus *bus, const struct card_spec *spec, const struct link_type *link_type,
                  size_t size, struct error *error)
{
	struct card *card = virtio_create(bus, &card_type, size, error);

	if (!card)
		return NULL;
	card->spec = *spec;
	card->link_type = link_type;
	card->link.fd = -1;
	memcpy(card->registers.mac, spec->mac, ETH_ALEN);
	card->virtio.features = FEATURE(VIRTIO_NET_F_MAC) | FEATURE(VIRTIO_NET_F_MRG_RXBUF);
	card->virtio.config = &card->registers;
	card->virtio.config_size = sizeof(card->registers);
	return card;
}
