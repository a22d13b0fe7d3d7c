/* One virtio-net card, and the link behind it: a descriptor that carries one frame in each read or write. */
#pragma once

#include "base/loop.h"
#include "devices/net/flows.h"
#include "devices/net/mac_mask.h"
#include "devices/virtio/virtio.h"
#include "protocol/card_spec.h"

struct card;

/* `inherit`, `attach` and `finish` are as in struct virtio_type. The card itself closes its link. */
struct link_type {
	void (*inherit)(struct card *card, struct fd_list *keep);
	int (*attach)(struct machine *machine, struct card *card, enum attach_reason reason,
	              struct error *error);
	void (*finish)(struct card *card);

	/* Sees each packet that is to be sent, and may change it or connect the link. False drops it. */
	bool (*sending)(struct machine *machine, struct card *card, const struct packet *packet);
	void (*received)(struct card *card, const struct packet *packet);

	/* Sends what must go ahead of the next frame. False if the link has no room. */
	bool (*send_owed)(struct card *card);

	/* The other end has gone, and the link is closed. */
	void (*lost)(struct machine *machine, struct card *card);

	/* At a rewind, if the link is connected: ends all that the guest had to do with the other side. */
	void (*rewind)(struct machine *machine, struct card *card);
};

enum { CARD_RECEIVE, CARD_TRANSMIT, CARD_QUEUES };

/* What a card holds for its guest, in a checkpoint. */
struct card_memory {
	struct flow_list flows;
	struct frame *incoming; /* NULL unless one was waiting */
	bool link_full;
	uint8_t guest_mac[ETH_ALEN];
};

/* A link's own struct starts with this one. */
struct card {
	struct virtio virtio;
	struct virtio_net_config registers;
	struct card_spec spec;
	const struct link_type *link_type;
	bool bare_frames; /* the link carries no virtio-net header */

	struct watch link; /* its descriptor is -1 while there is none */
	bool link_full;
	struct flows flows;
	uint8_t guest_mac[ETH_ALEN]; /* the one that the guest last used, if the link needs to know */
	uint8_t host_mac[ETH_ALEN];  /* of a tap: that of the source's, or zeroes */

	struct card_memory checkpoint;
	bool used; /* a frame has crossed the link since the last rewind */
	bool fence_owed;
	unsigned int fences_out;

	/* Made on first use. An incoming frame whose size is not 0 is waiting for the guest's buffers. */
	struct frame *incoming, *outgoing;
};

/* Returns the link's zeroed struct of `size` bytes. The link adds its offloads to the card's features. */
void *card_create(struct virtio_bus *bus, const struct card_spec *spec, const struct link_type *link_type,
                  size_t size, struct error *error);

/* Takes over a non-blocking descriptor as the link. */
void card_connect(struct machine *machine, struct card *card, int fd);

/* Calls the link's `send_owed`, now and whenever the link has room, until that has sent all. */
void card_send_owed(struct machine *machine, struct card *card);

/* A link's `rewind` ends with one of these. This is for lkvm-nat; see struct nat_fence. */
void card_fence(struct machine *machine, struct card *card);

/* And this for a wire. It sends each peer a reset, and drops the frames that are waiting. */
void card_hang_up(struct machine *machine, struct card *card);

extern const struct virtio_type card_type;
