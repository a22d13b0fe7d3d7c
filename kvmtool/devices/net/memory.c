#include "devices/net/memory.h"

#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

void card_memory_clear(struct card_memory *memory)
{
	free(memory->flows.records);
	free(memory->incoming);
	*memory = (struct card_memory){ 0 };
}

static int copy_frame(struct frame **to, const struct frame *from)
{
	if (!*to && !(*to = malloc(sizeof(**to))))
		return -1;
	memcpy(*to, from, offsetof(struct frame, bytes) + from->size);
	return 0;
}

int card_remember(const struct card *card, struct card_memory *memory)
{
	struct frame *incoming = NULL;

	card_memory_clear(memory);
	memory->link_full = card->link_full;
	memcpy(memory->guest_mac, card->guest_mac, ETH_ALEN);
	if (card->incoming && card->incoming->size && copy_frame(&incoming, card->incoming) < 0)
		return -1;
	memory->incoming = incoming;
	return flows_list(&card->flows, &memory->flows);
}

int card_recall(struct card *card, const struct card_memory *memory)
{
	card->link_full = memory->link_full;
	memcpy(card->guest_mac, memory->guest_mac, ETH_ALEN);
	if (card->incoming)
		card->incoming->size = 0;
	if (memory->incoming && copy_frame(&card->incoming, memory->incoming) < 0)
		return -1;
	return flows_recall(&card->flows, &memory->flows);
}

static void lack_memory(struct archive *archive)
{
	archive_fail(archive, "there is no memory for the network's connections; free some");
}

static void archive_connection_id(void *flow, struct archive *archive)
{
	struct connection_id *id = &((struct flow_record *)flow)->id;

	archive_field(archive, id->address_size);
	archive_expect(archive,
	               id->address_size == sizeof(struct in_addr) ||
	                       id->address_size == sizeof(struct in6_addr),
	               "address");
	archive_field(archive, id->guest.address);
	archive_field(archive, id->guest.port);
	archive_field(archive, id->peer.address);
	archive_field(archive, id->peer.port);
}

static const struct field flow_record_fields[] = {
	SAVED_BY(flow_record, id, 1, archive_connection_id),
	SAVED(flow_record, macs, 1),
	SAVED(flow_record, sent, 1),
	SAVED(flow_record, acknowledged, 1),
	SAVED(flow_record, delivered, 1),
	NOT_SAVED(),
};

static void archive_list(struct flows *flows, int (*take)(const struct flows *, struct flow_list *),
                         int (*put_back)(struct flows *, const struct flow_list *), struct archive *archive)
{
	struct flow_list list = { 0 };

	if (!archive->loading && take(flows, &list) < 0)
		lack_memory(archive);
	archive_field(archive, list.count);
	if (archive_expect(archive, list.count <= FLOWS_MAX, "number of connections") && archive->loading &&
	    list.count && !(list.records = calloc(list.count, sizeof(*list.records))))
		lack_memory(archive);
	for (uint32_t i = 0; list.records && i < list.count; i++)
		archive_fields(archive, &list.records[i], flow_record_fields);
	if (archive->loading && !archive->failed && put_back(flows, &list) < 0)
		lack_memory(archive);
	free(list.records);
}

static void archive_flows(void *card, struct archive *archive)
{
	archive_list(&((struct card *)card)->flows, flows_list, flows_recall, archive);
}

static void archive_incoming(void *card, struct archive *archive)
{
	struct frame **frame = &((struct card *)card)->incoming;
	uint32_t size = *frame ? (*frame)->size : 0;

	archive_field(archive, size);
	if (!archive_expect(archive, size <= FRAME_MAX, "frame") || !size)
		return;
	if (!*frame && !(*frame = malloc(sizeof(**frame)))) {
		lack_memory(archive);
		return;
	}
	(*frame)->size = size;
	archive_field(archive, (*frame)->header);
	archive_bytes(archive, (*frame)->bytes, size);
}

static void archive_host_mac(void *whole, struct archive *archive)
{
	struct card *card = whole;
	struct ifreq host_end = { 0 };

	if (card->spec.mode == CARD_TAP && card->link.fd >= 0 &&
	    ioctl(card->link.fd, SIOCGIFHWADDR, &host_end) == 0)
		memcpy(card->host_mac, host_end.ifr_hwaddr.sa_data, ETH_ALEN);
	archive_field(archive, card->host_mac);
}

const struct field card_fields[] = {
	SAVED_AS(card, virtio, 1, virtio_fields),
	SAVED_BY(card, host_mac, 1, archive_host_mac),
	SAVED(card, guest_mac, 1),
	SAVED(card, link_full, 1),
	SAVED_BY(card, incoming, 1, archive_incoming),
	SAVED_BY(card, flows, 1, archive_flows),
	NOT_SAVED(registers, spec, link_type, bare_frames, link, checkpoint, used, fence_owed, fences_out,
	          outgoing),
};

void card_drop_state(struct virtio *device)
{
	struct card *card = (struct card *)device;

	flows_clear(&card->flows);
	if (card->incoming)
		card->incoming->size = 0;
}

/*
 * Unlike a restored VM, a clone shares its source's peers, who must not get its stray segments. It
 * also has the ports that were forwarded after the pool was made.
 */
void card_hand_over(struct virtio *device, struct archive *archive)
{
	struct card *card = (struct card *)device;

	archive_fields(archive, card, card_fields);
	archive_list(&card->flows, flows_list_closed, flows_recall_closed, archive);
	archive_field(archive, card->spec.forward_count);
	if (archive_expect(archive, card->spec.forward_count <= NETWORK_MAX_FORWARDS, "number of forwards"))
		archive_bytes(archive, card->spec.forwards,
		              card->spec.forward_count * sizeof(struct forward));
}
