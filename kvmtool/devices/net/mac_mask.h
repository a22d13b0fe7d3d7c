/*
 * Gives a clone new MACs on the wire without its guest's help. Each address that the guest uses as its own is
 * XORed with the mask on the way out and back, so this also serves one that it has set itself or bridges.
 */
#pragma once

#include "devices/net/packet.h"

/* The first byte, which holds the multicast and local bits, is zero. */
struct mac_mask {
	uint8_t bytes[ETH_ALEN];
};

void mac_mask_apply(const struct mac_mask *mask, uint8_t mac[ETH_ALEN]);

/* These change Ethernet, ARP, DHCP and IPv6 neighbour discovery, and keep checksums right. */
void mac_mask_sent(const struct mac_mask *mask, const struct packet *packet);
void mac_mask_received(const struct mac_mask *mask, const struct packet *packet);
