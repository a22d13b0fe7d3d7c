/* One stream between a guest's socket and a Unix socket on the host. Nothing here blocks. */
#pragma once

#include <linux/virtio_vsock.h>

#include "base/loop.h"
#include "devices/virtio/virtio.h"

enum { VSOCK_RECEIVE, VSOCK_TRANSMIT, VSOCK_EVENT, VSOCK_QUEUES };

enum {
	VSOCK_HOST_CID = 2,
	SHUT_BOTH = VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND,
	VSOCK_MAX_SOCKETS = 1024,
	/* Leaves room for resets that wait for buffers. */
	VSOCK_MAX_STREAMS = 4 * VSOCK_MAX_SOCKETS,
	/* The guest's credit, and so the most that is held for a host program that does not read. */
	VSOCK_WINDOW = 256 << 10,
};

enum stream_state {
	STREAM_GREETING, /* the host's client has yet to name a port */
	STREAM_CALLING,  /* the guest has yet to answer */
	STREAM_OPEN,
	STREAM_CLOSED, /* gone as soon as `owed` and the backlog are delivered */
};

struct stream {
	TAILQ_ENTRY(stream) link, starved_link;
	struct vsock *vsock;
	enum stream_state state;
	uint32_t host_port, guest_port;

	/* To the guest. The counts of bytes wrap. */
	uint16_t owed; /* a VIRTIO_VSOCK_OP_ that has no payload, or 0 */
	bool starved;
	uint32_t sent, guest_consumed, guest_window;

	/* From the guest */
	uint32_t consumed, announced;
	char *backlog;
	size_t backlog_size;

	/* VIRTIO_VSOCK_SHUTDOWN_ flags: what each side has shut, and how much of that the other knows */
	uint32_t host_shut, host_shut_told, guest_shut, guest_shut_told;

	struct watch watch; /* in the loop unless its descriptor is negative */
	bool readable, input_ended;
	char greeting[sizeof("CONNECT 4294967295\r\n")];
	size_t greeting_size;
};

TAILQ_HEAD(streams, stream);

/* The connections that a guest had at some moment. To reset one takes only its ports. */
struct port_list {
	uint32_t count;
	struct {
		uint32_t host, guest;
	} * ports;
};

struct vsock {
	struct virtio virtio;
	struct virtio_vsock_config config;
	struct streams all, starved; /* the latter wait for the guest's buffers */
	size_t count, socket_count;
	uint32_t calls; /* never rewound, so that a new call is not taken for an old one */
	bool has_been_full;
	struct port_list checkpoint;
	struct watch listener;
	int spare; /* given up to turn a client away when descriptors have run out */
};

/* Whether one more socket is within the limit. The first time that it is not, this says so in the log. */
bool stream_check_room(struct machine *machine, struct vsock *vsock);

/* Adds one with no socket, whatever the limits. Returns NULL if there is no memory. */
struct stream *stream_add(struct vsock *vsock, enum stream_state state);

/* Takes over `fd`, which is -1 for one that only carries a reset. Returns NULL at the limit. */
struct stream *stream_create(struct machine *machine, struct vsock *vsock, int fd, enum stream_state state);

bool stream_is_known_to_guest(const struct stream *stream);

/* Returns the one that the guest knows by these ports, or NULL. */
struct stream *stream_find(const struct vsock *vsock, uint32_t host_port, uint32_t guest_port);

/* Ends it for the guest. `tell` is false if the guest has forgotten it already. */
void stream_close(struct stream *stream, bool tell);

/* In a child, where the socket is the source's: forgets it and the backlog, and has the guest reset. */
void stream_disown(struct stream *stream);

/* Frees one that has neither a socket nor a backlog, without a word to the guest. */
void stream_destroy(struct stream *stream);

void stream_receive(struct stream *stream, const struct virtio_vsock_hdr *header, struct buffers *payload);

/*
 * Moves what can be moved either way, and frees a connection that is over. It must follow each call above
 * that changes one, and the caller then publishes VSOCK_RECEIVE. Returns false if the guest ran out of
 * buffers.
 */
bool stream_advance(struct machine *machine, struct stream *stream);
