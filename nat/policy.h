/* Which of a guest's packets may reach libslirp, and through it the host's network. */
#pragma once

#include "devices/net/packet.h"
#include "protocol/nat_abi.h"

enum verdict { VERDICT_PASS, VERDICT_REFUSE, VERDICT_DROP };

/* Says whether an address is one of the host's own. It is asked anew each time, since that can change. */
struct host_check {
	bool (*is_own)(void *context, uint32_t address);
	void *context;
};

/* VERDICT_REFUSE is given only for a whole TCP, UDP or ICMP packet, whose sender should be told. */
enum verdict policy_judge(const struct policy *policy, const struct closed_set *closed,
                          const struct host_check *host, const struct packet *packet);
