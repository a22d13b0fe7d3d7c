#include "devices/net/mac_mask.h"

#include <net/if_arp.h>
#include <netinet/icmp6.h>

/* Offsets from the UDP header, and option codes. */
enum { DHCP_CLIENT_MAC = UDP_HEADER + 28, DHCP_OPTIONS = UDP_HEADER + 240 };
enum { DHCP_PAD = 0, DHCP_CLIENT_ID = 61, DHCP_END = 255 };

enum { OPTION_KIND, OPTION_LENGTH, OPTION_VALUE };
enum { ND_OPTION_UNIT = 8 };

void mac_mask_apply(const struct mac_mask *mask, uint8_t mac[ETH_ALEN])
{
	for (size_t i = 0; i < ETH_ALEN; i++)
		mac[i] ^= mask->bytes[i];
}

static void change_dhcp(const struct mac_mask *mask, uint8_t *body, size_t size)
{
	if (size < DHCP_OPTIONS)
		return;
	mac_mask_apply(mask, body + DHCP_CLIENT_MAC);
	for (size_t at = DHCP_OPTIONS; at + OPTION_VALUE + 1 + ETH_ALEN <= size && body[at] != DHCP_END;) {
		uint8_t *option = body + at;

		if (option[OPTION_KIND] == DHCP_CLIENT_ID && option[OPTION_LENGTH] == 1 + ETH_ALEN &&
		    option[OPTION_VALUE] == ARPHRD_ETHER)
			mac_mask_apply(mask, option + OPTION_VALUE + 1);
		at += option[OPTION_KIND] == DHCP_PAD ? 1 : OPTION_VALUE + option[OPTION_LENGTH];
	}
}

static size_t discovery_options_at(uint8_t type)
{
	switch (type) {
	case ND_ROUTER_SOLICIT:
		return sizeof(struct nd_router_solicit);
	case ND_ROUTER_ADVERT:
		return sizeof(struct nd_router_advert);
	case ND_NEIGHBOR_SOLICIT:
	case ND_NEIGHBOR_ADVERT:
		return sizeof(struct nd_neighbor_solicit);
	default:
		return FRAME_MAX;
	}
}

static void change_discovery(const struct mac_mask *mask, uint8_t *body, size_t size)
{
	for (size_t at = discovery_options_at(body[0]);
	     at + ND_OPTION_UNIT <= size && body[at + OPTION_LENGTH];
	     at += body[at + OPTION_LENGTH] * ND_OPTION_UNIT)
		if (body[at] == ND_OPT_SOURCE_LINKADDR || body[at] == ND_OPT_TARGET_LINKADDR)
			mac_mask_apply(mask, body + at + OPTION_VALUE);
}

/* A checksum that is still to be computed, or that UDP has left out, needs no correction. */
static void change_body(const struct mac_mask *mask, const struct packet *packet, size_t checksum_at,
                        void (*change)(const struct mac_mask *, uint8_t *, size_t))
{
	uint8_t *checksum = packet->body + checksum_at;
	uint16_t before = checksum_add(0, packet->body, packet->body_size), corrected;

	change(mask, packet->body, packet->body_size);
	if (packet->frame->header.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM ||
	    (packet->protocol == IPPROTO_UDP && !get16(checksum)))
		return;
	put16(checksum, 0);
	corrected = ~checksum_add(~before, packet->body, packet->body_size);
	put16(checksum, corrected ? corrected : UINT16_MAX);
}

static bool is_dhcp(const struct packet *packet, uint16_t from, uint16_t to)
{
	return packet->type == ETHERTYPE_IP && packet_is(packet, IPPROTO_UDP) &&
	       get16(packet->body + SOURCE_PORT) == from && get16(packet->body + DESTINATION_PORT) == to;
}

void mac_mask_sent(const struct mac_mask *mask, const struct packet *packet)
{
	mac_mask_apply(mask, packet->frame->bytes + ETH_ALEN);
	if (packet->type == ETHERTYPE_ARP)
		mac_mask_apply(mask, packet->body + ARP_SENDER_MAC);
	else if (is_dhcp(packet, DHCP_CLIENT_PORT, DHCP_SERVER_PORT))
		change_body(mask, packet, UDP_CHECKSUM, change_dhcp);
	else if (packet->type == ETHERTYPE_IPV6 && packet_is(packet, IPPROTO_ICMPV6))
		change_body(mask, packet, offsetof(struct icmp6_hdr, icmp6_cksum), change_discovery);
}

void mac_mask_received(const struct mac_mask *mask, const struct packet *packet)
{
	const bool multicast = packet->frame->bytes[0] & 1;

	if (!multicast)
		mac_mask_apply(mask, packet->frame->bytes);
	if (packet->type == ETHERTYPE_ARP && get16(packet->body + ARP_OPERATION) == ARPOP_REPLY)
		mac_mask_apply(mask, packet->body + ARP_TARGET_MAC);
	else if (is_dhcp(packet, DHCP_SERVER_PORT, DHCP_CLIENT_PORT))
		change_body(mask, packet, UDP_CHECKSUM, change_dhcp);
}
