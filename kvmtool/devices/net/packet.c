#include "devices/net/packet.h"

#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/util.h"

enum { ETHER_TYPE = 2 * ETH_ALEN, HOPS = 64, TCP_CHECKSUM = 16, ICMP_CHECKSUM = 2, ICMP_HEADER = 8 };
enum { IP4_LENGTH = 2, IP4_FRAGMENT = 6, IP4_HOPS = 8, IP4_PROTOCOL = 9, IP4_CHECKSUM = 10 };
enum { IP4_ADDRESSES = 12, IP4_HEADER = 20 };
enum { IP6_LENGTH = 4, IP6_PROTOCOL = 6, IP6_HOPS = 7, IP6_ADDRESSES = 8, IP6_HEADER = 40 };

static bool parse_ip4(struct packet *packet)
{
	uint8_t *ip = packet->body;
	size_t header, total;

	if (packet->body_size < IP4_HEADER || ip[0] >> 4 != 4)
		return false;
	header = (ip[0] & 0xf) * 4;
	total = get16(ip + IP4_LENGTH);
	if (header < IP4_HEADER || header > total || total > packet->body_size)
		return false;
	packet->address_size = sizeof(struct in_addr);
	packet->source = ip + IP4_ADDRESSES;
	packet->destination = packet->source + packet->address_size;
	packet->protocol = ip[IP4_PROTOCOL];
	packet->fragment = get16(ip + IP4_FRAGMENT) & ~IP_DF;
	packet->body += header;
	packet->body_size = total - header;
	return true;
}

static bool parse_ip6(struct packet *packet)
{
	uint8_t *ip = packet->body;

	if (packet->body_size < IP6_HEADER || get16(ip + IP6_LENGTH) > packet->body_size - IP6_HEADER)
		return false;
	packet->address_size = sizeof(struct in6_addr);
	packet->source = ip + IP6_ADDRESSES;
	packet->destination = packet->source + packet->address_size;
	packet->protocol = ip[IP6_PROTOCOL];
	packet->body += IP6_HEADER;
	packet->body_size = get16(ip + IP6_LENGTH);
	return true;
}

struct packet packet_parse(struct frame *frame)
{
	struct packet packet = { .frame = frame, .body = frame->bytes + ETH_HLEN };

	if (frame->size < ETH_HLEN)
		return packet;
	packet.type = get16(frame->bytes + ETHER_TYPE);
	packet.body_size = frame->size - ETH_HLEN;
	if (!(packet.type == ETHERTYPE_IP && parse_ip4(&packet)) &&
	    !(packet.type == ETHERTYPE_IPV6 && parse_ip6(&packet)) &&
	    !(packet.type == ETHERTYPE_ARP && packet.body_size >= ARP_SIZE))
		packet.type = 0;
	return packet;
}

static size_t tcp_header_size(const struct packet *packet)
{
	return (packet->body[TCP_OFFSET] >> 4) * 4;
}

bool packet_is(const struct packet *packet, uint8_t protocol)
{
	if (!packet->address_size || packet->protocol != protocol || packet->fragment)
		return false;
	if (protocol != IPPROTO_TCP)
		return packet->body_size >= UDP_HEADER;
	return packet->body_size >= TCP_HEADER && tcp_header_size(packet) >= TCP_HEADER &&
	       tcp_header_size(packet) <= packet->body_size;
}

struct connection_id packet_connection(const struct packet *packet, bool from_guest)
{
	struct connection_id id = { .address_size = packet->address_size };
	struct endpoint *from = from_guest ? &id.guest : &id.peer, *to = from_guest ? &id.peer : &id.guest;

	memcpy(from->address, packet->source, packet->address_size);
	memcpy(to->address, packet->destination, packet->address_size);
	from->port = get16(packet->body + SOURCE_PORT);
	to->port = get16(packet->body + DESTINATION_PORT);
	return id;
}

uint32_t packet_sequence_end(const struct packet *packet)
{
	uint8_t flags = packet->body[TCP_FLAGS];

	return get32(packet->body + TCP_SEQUENCE) + packet->body_size - tcp_header_size(packet) +
	       !!(flags & TH_SYN) + !!(flags & TH_FIN);
}

/* The sum is the same in either byte order and at any word size, so this adds native 64-bit words. */
uint16_t checksum_add(uint16_t sum, const uint8_t *bytes, size_t size)
{
	unsigned __int128 total = htons(sum);
	uint64_t word;

	for (; size >= sizeof(word); bytes += sizeof(word), size -= sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		total += word;
	}
	word = 0;
	memcpy(&word, bytes, size);
	total += word;
	while (total > UINT16_MAX)
		total = (total & UINT16_MAX) + (total >> 16);
	return ntohs(total);
}

/* Writes the Ethernet and IP headers, and returns the zeroed body. */
static uint8_t *start_frame(struct frame *frame, const uint8_t *macs, const struct connection_id *id,
                            uint8_t protocol, size_t body_size)
{
	const bool ip4 = id->address_size == sizeof(struct in_addr);
	uint8_t *ip = frame->bytes + ETH_HLEN, *addresses = ip + (ip4 ? IP4_ADDRESSES : IP6_ADDRESSES);
	size_t header = ip4 ? IP4_HEADER : IP6_HEADER;

	frame->size = ETH_HLEN + header + body_size;
	frame->header = (struct virtio_net_hdr_v1){ 0 };
	memset(frame->bytes, 0, frame->size);
	memcpy(frame->bytes, macs + ETH_ALEN, ETH_ALEN);
	memcpy(frame->bytes + ETH_ALEN, macs, ETH_ALEN);
	put16(frame->bytes + ETHER_TYPE, ip4 ? ETHERTYPE_IP : ETHERTYPE_IPV6);
	memcpy(addresses, id->peer.address, id->address_size);
	memcpy(addresses + id->address_size, id->guest.address, id->address_size);
	if (ip4) {
		ip[0] = 4 << 4 | IP4_HEADER / 4;
		put16(ip + IP4_LENGTH, header + body_size);
		ip[IP4_HOPS] = HOPS;
		ip[IP4_PROTOCOL] = protocol;
		put16(ip + IP4_CHECKSUM, ~checksum_add(0, ip, header));
	} else {
		ip[0] = 6 << 4;
		put16(ip + IP6_LENGTH, body_size);
		ip[IP6_HOPS] = HOPS;
		ip[IP6_PROTOCOL] = protocol;
	}
	return ip + header;
}

void frame_make_reset(struct frame *frame, const uint8_t *macs, const struct connection_id *id,
                      uint32_t sequence, uint32_t acknowledged)
{
	uint8_t *tcp = start_frame(frame, macs, id, IPPROTO_TCP, TCP_HEADER);
	size_t addresses = 2 * id->address_size;

	put16(tcp + SOURCE_PORT, id->peer.port);
	put16(tcp + DESTINATION_PORT, id->guest.port);
	put32(tcp + TCP_SEQUENCE, sequence);
	put32(tcp + TCP_ACKNOWLEDGED, acknowledged);
	tcp[TCP_OFFSET] = TCP_HEADER / 4 << 4;
	tcp[TCP_FLAGS] = TH_RST | TH_ACK;
	put16(tcp + TCP_CHECKSUM,
	      ~checksum_add(IPPROTO_TCP + TCP_HEADER, tcp - addresses, addresses + TCP_HEADER));
}

void frame_make_prohibited(struct frame *frame, const struct packet *packet, uint32_t router)
{
	const uint8_t *ip = packet->frame->bytes + ETH_HLEN;
	size_t quoted = packet->body - ip + MIN(packet->body_size, UDP_HEADER);
	struct connection_id id = { .address_size = sizeof(struct in_addr) };
	uint8_t *icmp;

	memcpy(id.guest.address, packet->source, id.address_size);
	put32(id.peer.address, router);
	icmp = start_frame(frame, packet->frame->bytes, &id, IPPROTO_ICMP, ICMP_HEADER + quoted);
	icmp[0] = ICMP_DEST_UNREACH;
	icmp[1] = ICMP_PKT_FILTERED;
	memcpy(icmp + ICMP_HEADER, ip, quoted);
	put16(icmp + ICMP_CHECKSUM, ~checksum_add(0, icmp, ICMP_HEADER + quoted));
}
