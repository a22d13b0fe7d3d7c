#include "devices/net/flows.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* Closed connections are remembered, for their stray segments, until the table has this many entries. */
enum { BUCKETS = 1024, ROOM_FOR_CLOSED = 1024 };

enum state { OPEN, OWED_RESET, CLOSED, STATES };

struct flow {
	LIST_ENTRY(flow) in_bucket;
	TAILQ_ENTRY(flow) in_state;
	struct flow_record record;
	bool guest_finished, peer_finished;
	enum state state;
	uint64_t era;
};

struct flow_table {
	uint64_t era; /* flows of an earlier one are orphans */
	size_t count;
	TAILQ_HEAD(, flow) states[STATES]; /* each with its quietest first */
	LIST_HEAD(bucket, flow) buckets[BUCKETS];
};

static struct bucket *bucket_of(struct flow_table *table, const struct connection_id *id)
{
	return &table->buckets[(checksum_add(0, (const uint8_t *)id, sizeof(*id)) * 2654435761U >> 16) %
	                       BUCKETS];
}

static struct flow *find(struct flow_table *table, const struct connection_id *id)
{
	struct flow *flow;

	LIST_FOREACH (flow, bucket_of(table, id), in_bucket)
		if (!memcmp(&flow->record.id, id, sizeof(*id)))
			break;
	return flow;
}

static bool is_orphan(const struct flow_table *table, const struct flow *flow)
{
	return flow->era != table->era;
}

/* flows_orphan() moves the open flows without touching them. */
static void leave_state(struct flow_table *table, struct flow *flow)
{
	enum state state = flow->state == OPEN && is_orphan(table, flow) ? OWED_RESET : flow->state;

	TAILQ_REMOVE(&table->states[state], flow, in_state);
}

static void set_state(struct flow_table *table, struct flow *flow, enum state state)
{
	leave_state(table, flow);
	flow->state = state;
	TAILQ_INSERT_TAIL(&table->states[state], flow, in_state);
}

static void forget(struct flow_table *table, struct flow *flow)
{
	leave_state(table, flow);
	LIST_REMOVE(flow, in_bucket);
	table->count--;
	free(flow);
}

static void make_room(struct flow_table *table)
{
	struct flow *quietest = table->count >= ROOM_FOR_CLOSED ? TAILQ_FIRST(&table->states[CLOSED]) : NULL;

	if (!quietest && table->count == FLOWS_MAX)
		quietest = TAILQ_FIRST(&table->states[OPEN]) ?: TAILQ_FIRST(&table->states[OWED_RESET]);
	if (!quietest)
		return;
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that forget unlinks the flow */
	forget(table, quietest);
}

static struct flow *add(struct flow_table *table, const struct connection_id *id)
{
	struct flow *flow = calloc(1, sizeof(*flow));

	if (!flow)
		return NULL;
	make_room(table);
	flow->record.id = *id;
	flow->era = table->era;
	LIST_INSERT_HEAD(bucket_of(table, id), flow, in_bucket);
	TAILQ_INSERT_TAIL(&table->states[OPEN], flow, in_state);
	table->count++;
	return flow;
}

static struct flow_table *make_table(void)
{
	struct flow_table *table = calloc(1, sizeof(*table));

	for (size_t state = 0; table && state < STATES; state++)
		TAILQ_INIT(&table->states[state]);
	return table;
}

static bool is_opening(uint8_t flags)
{
	return (flags & (TH_SYN | TH_ACK)) == TH_SYN;
}

static bool is_after(uint32_t sequence, uint32_t other)
{
	return (int32_t)(sequence - other) > 0;
}

static enum state state_after(const struct flow *flow, uint8_t flags)
{
	return flags & TH_RST || (flow->guest_finished && flow->peer_finished) ? CLOSED : OPEN;
}

bool flows_note_sent(struct flows *flows, const struct packet *packet)
{
	struct flow_table *table;
	struct connection_id id;
	struct flow *flow;
	uint8_t flags;
	bool fresh;

	if (!packet_is(packet, IPPROTO_TCP) || (!flows->table && !(flows->table = make_table())))
		return true;
	table = flows->table;
	flags = packet->body[TCP_FLAGS];
	id = packet_connection(packet, true);
	flow = find(table, &id);
	fresh = !flow || is_opening(flags);
	if (flow && fresh)
		forget(table, flow);
	if (fresh && !(flow = add(table, &id)))
		return true;

	memcpy(flow->record.macs, packet->frame->bytes, sizeof(flow->record.macs));
	flow->record.sent = packet_sequence_end(packet);
	flow->guest_finished |= flags & TH_FIN;
	if (flags & TH_ACK)
		flow->record.acknowledged = get32(packet->body + TCP_ACKNOWLEDGED);
	if (fresh || is_orphan(table, flow) || is_after(flow->record.acknowledged, flow->record.delivered))
		flow->record.delivered = flow->record.acknowledged;
	if (is_orphan(table, flow))
		set_state(table, flow, flags & TH_RST ? CLOSED : OWED_RESET);
	else
		set_state(table, flow, state_after(flow, flags));
	return !is_orphan(table, flow);
}

bool flows_note_received(struct flows *flows, const struct packet *packet)
{
	struct flow_table *table = flows->table;
	struct connection_id id;
	struct flow *flow;
	uint8_t flags;

	if (!table || !packet_is(packet, IPPROTO_TCP))
		return true;
	flags = packet->body[TCP_FLAGS];
	id = packet_connection(packet, false);
	flow = find(table, &id);
	if (!flow)
		return true;
	if (is_opening(flags) && (is_orphan(table, flow) || flow->state == CLOSED)) {
		forget(table, flow);
		return true;
	}
	if (is_orphan(table, flow))
		return false;
	if (flags & TH_SYN || is_after(packet_sequence_end(packet), flow->record.delivered))
		flow->record.delivered = packet_sequence_end(packet);
	flow->peer_finished |= flags & TH_FIN;
	set_state(table, flow, state_after(flow, flags));
	return true;
}

void flows_orphan(struct flows *flows)
{
	struct flow_table *table = flows->table;

	if (!table)
		return;
	TAILQ_CONCAT(&table->states[OWED_RESET], &table->states[OPEN], in_state);
	table->era++;
}

bool flows_owe_reset(const struct flows *flows)
{
	return flows->table && !TAILQ_EMPTY(&flows->table->states[OWED_RESET]);
}

/*
 * A guest obeys only a reset with the very number that it expects. That is the end of what it was given or,
 * if it dropped that, what it last acknowledged. If it took a part, it acknowledges that and is answered.
 */
void flows_make_reset(struct flows *flows, struct frame *frame)
{
	struct flow *flow = TAILQ_FIRST(&flows->table->states[OWED_RESET]);

	frame_make_reset(frame, flow->record.macs, &flow->record.id, flow->record.delivered,
	                 flow->record.sent);
	if (flow->record.delivered == flow->record.acknowledged)
		set_state(flows->table, flow, CLOSED);
	flow->record.delivered = flow->record.acknowledged;
}

bool flows_hang_up(struct flows *flows, struct frame *frame)
{
	struct flow *flow = flows->table ? TAILQ_FIRST(&flows->table->states[OPEN]) : NULL;
	const struct flow_record *record;
	uint8_t macs[2 * ETH_ALEN];

	if (!flow)
		return false;
	record = &flow->record;
	memcpy(macs, record->macs + ETH_ALEN, ETH_ALEN);
	memcpy(macs + ETH_ALEN, record->macs, ETH_ALEN);
	frame_make_reset(
		frame, macs,
		&(struct connection_id){ record->id.peer, record->id.guest, record->id.address_size },
		record->sent, record->delivered);
	set_state(flows->table, flow, CLOSED);
	return true;
}

static int list_states(const struct flow_table *table, size_t first, size_t end, struct flow_list *list)
{
	const struct flow *flow;

	free(list->records);
	*list = (struct flow_list){ 0 };
	for (size_t state = first; table && state < end; state++) {
		TAILQ_FOREACH (flow, &table->states[state], in_state) {
			if (!list->records && !(list->records = calloc(table->count, sizeof(*list->records))))
				return -1;
			list->records[list->count++] = flow->record;
		}
	}
	return 0;
}

int flows_list(const struct flows *flows, struct flow_list *list)
{
	return list_states(flows->table, OPEN, CLOSED, list);
}

int flows_list_closed(const struct flows *flows, struct flow_list *list)
{
	return list_states(flows->table, CLOSED, STATES, list);
}

int flows_recall(struct flows *flows, const struct flow_list *list)
{
	struct flow_table *table = flows->table;

	if (!table && !list->count)
		return 0;
	if (!table && !(table = flows->table = make_table()))
		return -1;
	for (size_t state = 0; state < CLOSED; state++)
		while (!TAILQ_EMPTY(&table->states[state]))
			set_state(table, TAILQ_FIRST(&table->states[state]), CLOSED);
	for (uint32_t i = 0; i < list->count; i++) {
		const struct flow_record *record = &list->records[i];
		struct flow *flow = find(table, &record->id);

		if (flow)
			forget(table, flow);
		if (!(flow = add(table, &record->id)))
			return -1;
		flow->record = *record;
	}
	flows_orphan(flows);
	return 0;
}

int flows_recall_closed(struct flows *flows, const struct flow_list *list)
{
	if (list->count && !flows->table && !(flows->table = make_table()))
		return -1;
	for (uint32_t i = 0; i < list->count; i++) {
		struct flow *flow = add(flows->table, &list->records[i].id);

		if (!flow)
			return -1;
		flow->record = list->records[i];
		set_state(flows->table, flow, CLOSED);
	}
	flows_orphan(flows);
	return 0;
}

void flows_clear(struct flows *flows)
{
	for (size_t state = 0; flows->table && state < STATES; state++) {
		for (struct flow *flow = TAILQ_FIRST(&flows->table->states[state]), *next; flow;
		     flow = next) {
			next = TAILQ_NEXT(flow, in_state);
			free(flow);
		}
	}
	free(flows->table);
	flows->table = NULL;
}
