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

/* Each notes a packet, and returns false if it belongs to an orphaned connection and must be dropped. */
bool flows_note_sent(struct flows *flows, const struct packet *packet);
bool flows_note_received(struct flows *flows, const struct packet *packet);

/* Orphans every connection, in constant time. */
void flows_orphan(struct flows *flows);

bool flows_owe_reset(const struct flows *flows);

/* Makes the next reset that the guest is owed. There must be one. */
void flows_make_reset(struct flows *flows, struct frame *frame);
