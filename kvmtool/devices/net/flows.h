/*
 * The TCP connections that cross a card, so that a clone's can be reset without a word to their peers, who
 * are still talking to the source. It starts zeroed, and takes memory only once there is a connection.
 */
#pragma once

#include "devices/net/packet.h"

/* Past this the connection that has been quiet for longest is forgotten. */
enum { FLOWS_MAX = 16384 };

struct flows {
	struct flow_table *table;
};

/* What it takes to reset a connection for the guest. */
struct flow_record {
	struct connection_id id;
	uint8_t macs[2 * ETH_ALEN];

	/* Sequence numbers. What the guest expects next lies between the last two. */
	uint32_t sent, acknowledged, delivered;
};

struct flow_list {
	uint32_t count;
	struct flow_record *records; /* for free(3) */
};

/* Each notes a packet, and returns false if it belongs to an orphaned connection and must be dropped. */
bool flows_note_sent(struct flows *flows, const struct packet *packet);
bool flows_note_received(struct flows *flows, const struct packet *packet);

/* Orphans every connection, in constant time. */
void flows_orphan(struct flows *flows);

bool flows_owe_reset(const struct flows *flows);

/* Makes the next reset that the guest is owed. There must be one. */
void flows_make_reset(struct flows *flows, struct frame *frame);

/* Closes a connection that is not orphaned, and makes a reset for its peer. False if there is none. */
bool flows_hang_up(struct flows *flows, struct frame *frame);

/* Replaces the list with the guest's connections. This and the next fail only for lack of memory. */
int flows_list(const struct flows *flows, struct flow_list *list);

/* Orphans every connection, and leaves the guest owed resets for those in the list alone. */
int flows_recall(struct flows *flows, const struct flow_list *list);

/* The same two for the closed connections. The second adds them to those that there are, as orphans. */
int flows_list_closed(const struct flows *flows, struct flow_list *list);
int flows_recall_closed(struct flows *flows, const struct flow_list *list);

/* Forgets every connection. */
void flows_clear(struct flows *flows);
