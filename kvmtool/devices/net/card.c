#include "devices/net/card.h"

#include <errno.h>
#include <linux/virtio_ids.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/machine.h"
#include "devices/net/memory.h"
#include "devices/net/net.h"
#include "devices/net/plan.h"
#include "devices/virtio/plain.h"

/* Frames that are moved in one direction before others get the VM's lock. */
enum { BATCH = 64 };

/* More frames than a tap holds. */
enum { WIRE_QUEUE = 16384 };

#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)

static bool make_frame(struct frame **frame)
{
	if (!*frame && (*frame = malloc(sizeof(**frame))))
		(*frame)->size = 0;
	return *frame;
}

static void watch_link(struct machine *machine, struct card *card)
{
	bool has_room = card->incoming && !card->incoming->size;

	if (card->link.fd >= 0)
		loop_set_events(machine->loop, &card->link,
		                (has_room ? POLLIN : 0) | (card->link_full ? POLLOUT : 0));
}

static void lose_link(struct machine *machine, struct card *card)
{
	loop_remove(machine->loop, &card->link);
	card->fence_owed = false;
	card->fences_out = 0;
	flows_orphan(&card->flows);
	card->link_type->lost(machine, card);
	virtqueue_serve_later(machine, &card->virtio, CARD_RECEIVE);
	virtqueue_serve_later(machine, &card->virtio, CARD_TRANSMIT);
}

/* Leaves the frame's size 0 if what came is not for the guest. Returns false if nothing came. */
static bool fetch(struct machine *machine, struct card *card, struct frame *frame)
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
	size = read(card->link.fd, frame_with_header(frame) + skipped, HEADER_SIZE + FRAME_MAX - skipped);
	if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
		lose_link(machine, card);
	if (size <= 0)
		return false;
	if (card->fences_out) {
		card->fences_out -= size == sizeof(struct nat_fence);
		return true;
	}
	card->used = true;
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
static bool deliver(struct machine *machine, struct virtio *device, struct frame *frame)
{
	const size_t total = HEADER_SIZE + frame->size;
	const size_t most = virtio_has_feature(device, VIRTIO_NET_F_MRG_RXBUF)
	                            ? device->state.queues[CARD_RECEIVE].size
	                            : 1;
	struct {
		uint16_t head;
		uint32_t written;
	} used[VIRTQUEUE_MAX_SIZE];
	struct chain first, next;
	size_t count = 1, done;

	if (!virtqueue_pop(machine, device, CARD_RECEIVE, &first))
		return false;
	if (!suit_to_driver(device, &frame->header)) {
		virtqueue_unpop(device, CARD_RECEIVE, 1);
		return true;
	}
	used[0].head = first.head;
	used[0].written = done = MIN(total, first.writable.size);
	for (; done < total; count++) {
		if (count >= most || !virtqueue_pop(machine, device, CARD_RECEIVE, &next)) {
			virtqueue_unpop(device, CARD_RECEIVE, count);
			return count >= most;
		}
		used[count].head = next.head;
		used[count].written =
			buffers_put(&next.writable, frame_with_header(frame) + done, total - done);
		done += used[count].written;
	}
	frame->header.num_buffers = count;
	buffers_put(&first.writable, frame_with_header(frame), used[0].written);
	for (size_t i = 0; i < count; i++)
		virtqueue_push(machine, device, CARD_RECEIVE, used[i].head, used[i].written);
	return true;
}

static void receive(struct machine *machine, struct card *card)
{
	unsigned int budget = BATCH;

	if ((card->link.fd < 0 && !card->incoming && !flows_owe_reset(&card->flows)) ||
	    !make_frame(&card->incoming))
		return;
	for (struct frame *frame = card->incoming; budget; budget--) {
		if ((!frame->size && !fetch(machine, card, frame)) ||
		    (frame->size && !deliver(machine, &card->virtio, frame)))
			break;
		frame->size = 0;
	}
	virtqueue_publish(machine, &card->virtio, CARD_RECEIVE);
	if (!budget)
		virtqueue_serve_later(machine, &card->virtio, CARD_RECEIVE);
}

/* These four return false if the link has no room. A frame that cannot be sent is dropped, as on a wire. */
static bool send_message(struct machine *machine, struct card *card, const void *bytes, size_t size)
{
	if (write(card->link.fd, bytes, size) >= 0)
		return true;
	if (errno == EAGAIN)
		return false;
	if (errno == EPIPE || errno == ECONNRESET)
		lose_link(machine, card);
	return true;
}

static bool send_frame(struct machine *machine, struct card *card, struct frame *frame)
{
	const size_t skipped = card->bare_frames ? HEADER_SIZE : 0;

	card->used = true;
	return send_message(machine, card, frame_with_header(frame) + skipped,
	                    HEADER_SIZE + frame->size - skipped);
}

static bool send_chain(struct machine *machine, struct card *card, struct buffers *buffers)
{
	struct packet packet;
	struct frame *frame;

	if (buffers->size < HEADER_SIZE + ETH_HLEN || buffers->size > HEADER_SIZE + FRAME_MAX ||
	    !make_frame(&card->outgoing))
		return true;
	frame = card->outgoing;
	frame->size = buffers_take(buffers, frame_with_header(frame), buffers->size) - HEADER_SIZE;
	packet = packet_parse(frame);
	if (!flows_note_sent(&card->flows, &packet) || !card->link_type->sending(machine, card, &packet) ||
	    card->link.fd < 0)
		return true;
	return send_frame(machine, card, frame);
}

static bool send_fence(struct machine *machine, struct card *card)
{
	struct nat_fence fence;

	if (!card->fence_owed)
		return true;
	memcpy(fence.guest_mac, card->checkpoint.guest_mac, ETH_ALEN);
	card->fence_owed = !send_message(machine, card, &fence, sizeof(fence));
	return !card->fence_owed;
}

static void transmit(struct machine *machine, struct card *card)
{
	struct virtio *device = &card->virtio;
	unsigned int budget = BATCH;
	struct chain chain;

	card->link_full = !send_fence(machine, card) || !card->link_type->send_owed(card);
	if (card->link_full)
		return;
	for (; budget && virtqueue_pop(machine, device, CARD_TRANSMIT, &chain); budget--) {
		card->link_full = !send_chain(machine, card, &chain.readable);
		if (card->link_full) {
			virtqueue_unpop(device, CARD_TRANSMIT, 1);
			break;
		}
		virtqueue_push(machine, device, CARD_TRANSMIT, chain.head, 0);
	}
	virtqueue_publish(machine, device, CARD_TRANSMIT);
	if (!budget)
		virtqueue_serve_later(machine, device, CARD_TRANSMIT);
	if (flows_owe_reset(&card->flows))
		receive(machine, card);
}

static void link_ready(void *context, struct watch *watch)
{
	struct machine *machine = context;
	struct card *card = container_of(watch, struct card, link);

	if (watch->revents != POLLOUT)
		receive(machine, card);
	if (card->link_full)
		transmit(machine, card);
	watch_link(machine, card);
}

void card_connect(struct machine *machine, struct card *card, int fd)
{
	make_frame(&card->incoming);
	loop_add(machine->loop, &card->link, fd, link_ready, machine);
}

void card_send_owed(struct machine *machine, struct card *card)
{
	card->link_full |= !card->link_type->send_owed(card);
	watch_link(machine, card);
}

void card_fence(struct machine *machine, struct card *card)
{
	card->fences_out += !card->fence_owed;
	card->fence_owed = true;
	send_fence(machine, card);
}

void card_hang_up(struct machine *machine, struct card *card)
{
	bool waiting = card->link.revents & POLLIN || !(card->link.events & POLLIN);
	struct frame *frame = card->outgoing;
	uint8_t discarded[HEADER_SIZE];

	while (frame && card->link.fd >= 0 && flows_hang_up(&card->flows, frame)) {
		struct packet packet = packet_parse(frame);

		if (card->link_type->sending(machine, card, &packet))
			send_frame(machine, card, frame);
	}
	for (int i = 0; waiting && i < WIRE_QUEUE; i++)
		waiting = read(card->link.fd, discarded, sizeof(discarded)) > 0;
	card->link.revents = 0;
}

static void card_notify(struct machine *machine, struct virtio *device, unsigned int queue)
{
	struct card *card = (struct card *)device;

	(queue == CARD_RECEIVE ? receive : transmit)(machine, card);
	watch_link(machine, card);
}

static void card_inherit(struct virtio *device, struct fd_list *keep)
{
	struct card *card = (struct card *)device;

	card->link_type->inherit(card, keep);
	card->link.fd = -1;
	card->used = card->fence_owed = false;
	card->fences_out = 0;
	card_memory_clear(&card->checkpoint);
}

/* An idle card's rings are left alone, since a write to them would cost the clone a page fault. */
static int card_attach(struct machine *machine, struct virtio *device, enum attach_reason reason,
                       struct error *error)
{
	struct card *card = (struct card *)device;

	flows_orphan(&card->flows);
	if (flows_owe_reset(&card->flows))
		virtqueue_serve_later(machine, device, CARD_RECEIVE);
	if (card->link_full)
		virtqueue_serve_later(machine, device, CARD_TRANSMIT);
	return card->link_type->attach(machine, card, reason, error);
}

static int card_finish(struct machine *machine, struct virtio *device, struct error *error)
{
	struct card *card = (struct card *)device;

	(void)error;
	if (card->link.fd >= 0)
		loop_remove(machine->loop, &card->link);
	card->link_type->finish(card);
	return 0;
}

static int card_checkpoint(struct virtio *device, struct error *error)
{
	struct card *card = (struct card *)device;

	return card_remember(card, &card->checkpoint) < 0
	               ? fail_errno(error, "cannot list the network's connections")
	               : 0;
}

static int card_rewind(struct machine *machine, struct virtio *device, struct error *error)
{
	struct card *card = (struct card *)device;

	if (card->link.fd >= 0)
		card->link_type->rewind(machine, card);
	card->used = false;
	if (card_recall(card, &card->checkpoint) < 0)
		return fail_errno(error, "cannot reset the network's connections");
	device->state.queues[CARD_RECEIVE].backlog |= flows_owe_reset(&card->flows);
	device->state.queues[CARD_TRANSMIT].backlog |= card->link_full;
	card->link_full = card->fence_owed || !card->link_type->send_owed(card);
	watch_link(machine, card);
	return 0;
}

static void card_list_needs(struct virtio *device, struct host_needs *needs)
{
	struct card *card = (struct card *)device;

	needs->cards[device->place] = (struct card_needs){ &card->spec, card->bare_frames };
}

static int card_create_all(struct virtio_bus *bus, const struct device_options *options, struct error *error)
{
	const struct texts *specs = &device_option(options, "network")->texts;

	return networks_create(bus, specs->items, specs->count, !device_option(options, "no-dhcp")->on,
	                       error);
}

const struct virtio_type card_type = {
	.name = "network",
	.id = VIRTIO_ID_NET,
	.queue_count = CARD_QUEUES,
	.flags = { { FLAG_TEXTS,
	             .flag = { 'n', "network", "KEY=VALUE,...",
	                       .help = "a card in place of the user-mode one, or mode=none; repeatable" },
	             .restore_help = "the next card's network; repeatable" },
	           { FLAG_SWITCH,
	             .flag = { 0, "no-dhcp", NULL, .help = "do not have the kernel set up the network" } } },
	.fields = card_fields,
	.create = card_create_all,
	.list_needs = card_list_needs,
	.notify = card_notify,
	.reset = virtio_do_nothing,
	.quiesce = virtio_quiesce_nothing,
	.inherit = card_inherit,
	.attach = card_attach,
	.finish = card_finish,
	.checkpoint = card_checkpoint,
	.rewind = card_rewind,
	.drop_state = card_drop_state,
	.hand_over = card_hand_over,
	.save_plan = card_save_plan,
	.load_plan = card_load_plan,
	.refuse_unused_grants = cards_refuse_unused_grants,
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
	memcpy(card->guest_mac, spec->mac, ETH_ALEN);
	card->virtio.features = FEATURE(VIRTIO_NET_F_MAC) | FEATURE(VIRTIO_NET_F_MRG_RXBUF);
	card->virtio.config = &card->registers;
	card->virtio.config_size = sizeof(card->registers);
	return card;
}
