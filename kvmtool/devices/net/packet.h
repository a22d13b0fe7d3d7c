/* Reads and makes Ethernet frames, for the monitor and lkvm-nat alike. */
#pragma once

#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The largest IP packet, with room for what may come before it. */
enum { FRAME_MAX = 65536 + 128 };

/* Where fields lie in a TCP, UDP or ARP header. */
enum { SOURCE_PORT = 0, DESTINATION_PORT = 2, UDP_CHECKSUM = 6, UDP_HEADER = 8 };
enum { TCP_SEQUENCE = 4, TCP_ACKNOWLEDGED = 8, TCP_OFFSET = 12, TCP_FLAGS = 13, TCP_HEADER = 20 };
enum { ARP_OPERATION = 6, ARP_SENDER_MAC = 8, ARP_SENDER_IP = 14, ARP_TARGET_MAC = 18, ARP_TARGET_IP = 24 };
enum { ARP_SIZE = 28, DHCP_SERVER_PORT = 67, DHCP_CLIENT_PORT = 68 };

/* From `header` on, this is what a virtqueue, a tap and lkvm-nat's socket carry. */
struct frame {
	size_t size; /* of `bytes` */
	struct virtio_net_hdr_v1 header;
	uint8_t bytes[FRAME_MAX];
};

/* Pointers into a frame. */
struct packet {
	struct frame *frame;
	uint16_t type; /* ETHERTYPE_ARP, _IP or _IPV6; 0 for anything else, or a malformed one */
	uint8_t *body; /* the ARP message, or what follows the IP header */
	size_t body_size;

	/* For IP */
	uint8_t *source, *destination;
	uint8_t address_size, protocol;
	bool fragment;
};

struct endpoint {
	uint8_t address[16];
	uint16_t port;
};

/* Without padding, so that it can be compared and hashed as bytes. */
struct connection_id {
	struct endpoint guest, peer;
	uint16_t address_size;
};

static inline uint16_t get16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static inline uint32_t get32(const uint8_t *at)
{
	return (uint32_t)get16(at) << 16 | get16(at + 2);
}

static inline void put16(uint8_t *at, uint16_t value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static inline void put32(uint8_t *at, uint32_t value)
{
	put16(at, value >> 16);
	put16(at + 2, value);
}

struct packet packet_parse(struct frame *frame);

/* Whether it is no fragment, and has a whole header of this protocol: TCP, UDP or either ICMP. */
bool packet_is(const struct packet *packet, uint8_t protocol);

/* These two are for TCP. The second gives the sequence number that follows the segment. */
struct connection_id packet_connection(const struct packet *packet, bool from_guest);
uint32_t packet_sequence_end(const struct packet *packet);

/* Adds bytes to a one's-complement sum. A checksum field holds the sum's complement. */
uint16_t checksum_add(uint16_t sum, const uint8_t *bytes, size_t size);

/* The rest make frames for the guest. `macs` is the start of one it sent: the peer's MAC, then its own. */
void frame_make_reset(struct frame *frame, const uint8_t *macs, const struct connection_id *id,
                      uint32_t sequence, uint32_t acknowledged);

/* ICMP's "administratively prohibited", in answer to an IPv4 packet. */
void frame_make_prohibited(struct frame *frame, const struct packet *packet, uint32_t router);

/* The header and the bytes lie end to end, as a link carries them. */
static inline uint8_t *frame_with_header(struct frame *frame)
{
	return (uint8_t *)frame + offsetof(struct frame, header);
}
