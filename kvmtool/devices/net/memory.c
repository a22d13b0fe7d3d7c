#include "devices/net/memory.h"

#include <stdlib.h>
#include <string.h>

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
