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
	card_memory_clear(memory);
	memory->link_full = card->link_full;
	memcpy(memory->guest_mac, card->guest_mac, ETH_ALEN);
	if (card->incoming && card->incoming->size && copy_frame(&memory->incoming, card->incoming) < 0)
		return -1;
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

static void archive_flow(struct flow_record *flow, struct archive *archive)
{
	struct connection_id *id = &flow->id;

	archive_field(archive, id->address_size);
	archive_expect(archive,
	               id->address_size == sizeof(struct in_addr) ||
	                       id->address_size == sizeof(struct in6_addr),
	               "address");
	archive_field(archive, id->guest.address);
	archive_field(archive, id->guest.port);
	archive_field(archive, id->peer.address);
	archive_field(archive, id->peer.port);
	archive_field(archive, flow->macs);
	archive_field(archive, flow->sent);
	archive_field(archive, flow->acknowledged);
	archive_field(archive, flow->delivered);
}

static void archive_flows(struct flow_list *list, struct archive *archive)
{
	archive_field(archive, list->count);
	if (archive_expect(archive, list->count <= FLOWS_MAX, "number of connections") && archive->loading &&
	    list->count && !(list->records = calloc(list->count, sizeof(*list->records))))
		lack_memory(archive);
	for (uint32_t i = 0; list->records && i < list->count; i++)
		archive_flow(&list->records[i], archive);
}

static void archive_incoming(struct frame **frame, struct archive *archive)
{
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

void card_archive(struct virtio *device, struct archive *archive)
{
	struct card *card = (struct card *)device;
	struct card_memory memory = { 0 };
	struct ifreq host_end = { 0 };

	if (!archive->loading && card_remember(card, &memory) < 0)
		lack_memory(archive);
	if (card->spec.mode == CARD_TAP && card->link.fd >= 0 &&
	    ioctl(card->link.fd, SIOCGIFHWADDR, &host_end) == 0)
		memcpy(card->host_mac, host_end.ifr_hwaddr.sa_data, ETH_ALEN);
	archive_field(archive, card->host_mac);
	archive_field(archive, memory.guest_mac);
	archive_bool(archive, &memory.link_full);
	archive_incoming(&memory.incoming, archive);
	archive_flows(&memory.flows, archive);
	if (archive->loading && !archive->failed && card_recall(card, &memory) < 0)
		lack_memory(archive);
	card_memory_clear(&memory);
}
