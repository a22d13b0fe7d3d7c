/*
 * Between the monitor and lkvm-nat, whose standard input is a packet socket. The keeper sends a nat_setup.
 * The monitor sends a closed_set, and for each forward its guest port (a uint16_t) with its listening socket.
 * After that, each message is a virtio-net header and a frame, a nat_fence, or one more forward. lkvm-nat
 * ends when the socket closes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NAT_PROGRAM "lkvm-nat"
#define NAT_UNCONFINED "--no-confine" /* its one argument, if any */

/* A large MTU pays for the trip through another process. No frame of that size leaves the host. */
enum { NAT_MTU = 65520, NAT_MAX_RULES = 256, NAT_MAX_SPANS = 512, SUBNET_BITS = 24 };

/* A family that was started before an upgrade may still speak the first, which has no closed_set. */
enum { NAT_FIRST_VERSION = 1, NAT_VERSION = 2 };

/* Addresses are in host byte order. */
struct range {
	uint32_t first;
	uint8_t bits;
};

struct rule {
	struct range range;
	bool allow;
};

struct policy {
	uint32_t gateway, name_server;
	uint32_t rule_count;
	struct rule rules[NAT_MAX_RULES];
};

struct span {
	uint32_t first, last;
};

/* The addresses that forks have closed to a VM, whatever its policy says. The spans ascend, and never touch.
 */
struct closed_set {
	uint32_t count;
	struct span spans[NAT_MAX_SPANS];
};

struct nat_setup {
	uint32_t version, forward_count, guest_ip;
	uint8_t guest_mac[6];
	struct policy policy;
};

/*
 * The VM has been rewound, so lkvm-nat closes all but the forwards' listeners, and sends this back. Frames
 * that come before the answer were for the guest that is gone. It is shorter than any frame's header.
 */
struct nat_fence {
	uint8_t guest_mac[6];
};

static inline uint32_t range_mask(unsigned int bits)
{
	return (uint32_t)(UINT64_MAX << (32 - bits));
}

static inline bool range_has(struct range range, uint32_t address)
{
	return !((range.first ^ address) & range_mask(range.bits));
}

/* Whether no rule can open the address: the guest's own subnet, "this network", multicast and above. */
static inline bool policy_never_routes(const struct policy *policy, uint32_t address)
{
	return range_has((struct range){ policy->gateway, SUBNET_BITS }, address) || address >> 24 == 0 ||
	       address >> 24 >= 224;
}
