#include "policy.h"

#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include "base/util.h"

#define IP(a, b, c) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8)

enum { DNS_PORT = 53 };

static const struct range closed_ranges[] = {
	{ IP(10, 0, 0), 8 },           /* private */
	{ IP(100, 64, 0), 10 },        /* carrier-grade NAT */
	{ IP(127, 0, 0), 8 },          /* loopback */
	{ IP(168, 63, 129) | 16, 32 }, /* Azure's services to its hosts */
	{ IP(169, 254, 0), 16 },       /* link-local */
	{ IP(172, 16, 0), 12 },        /* private */
	{ IP(192, 0, 0), 24 },         /* protocol assignments */
	{ IP(192, 0, 2), 24 },         /* documentation */
	{ IP(192, 168, 0), 16 },       /* private */
	{ IP(198, 18, 0), 15 },        /* benchmarking */
	{ IP(198, 51, 100), 24 },      /* documentation */
	{ IP(203, 0, 113), 24 },       /* documentation */
};

/* The narrowest that has the address, and of two as narrow the one that denies; or NULL. */
static const struct rule *find_rule(const struct policy *policy, uint32_t address)
{
	const struct rule *best = NULL;

	for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++)
		if (range_has(rule->range, address) &&
		    (!best || rule->range.bits > best->range.bits ||
		     (rule->range.bits == best->range.bits && !rule->allow)))
			best = rule;
	return best;
}

static bool may_reach(const struct policy *policy, const struct host_check *host, uint32_t address)
{
	const struct rule *rule;

	if (address == policy->gateway)
		address = INADDR_LOOPBACK;
	if (policy_never_routes(policy, address))
		return false;
	rule = find_rule(policy, address);
	if (rule)
		return rule->allow;
	for (size_t i = 0; i < ARRAY_SIZE(closed_ranges); i++)
		if (range_has(closed_ranges[i], address))
			return false;
	return !host->is_own(host->context, address);
}

static bool is_for_port(const struct packet *packet, uint8_t protocol, uint16_t port)
{
	return packet_is(packet, protocol) && get16(packet->body + DESTINATION_PORT) == port;
}

/* What libslirp answers by itself, or can only add to a connection that it has already. */
static bool opens_nothing(const struct policy *policy, const struct packet *packet, uint32_t address)
{
	if (packet_is(packet, IPPROTO_TCP))
		return (packet->body[TCP_FLAGS] & (TH_SYN | TH_ACK)) != TH_SYN;
	if (packet_is(packet, IPPROTO_ICMP))
		return address == policy->gateway || address == policy->name_server;
	return is_for_port(packet, IPPROTO_UDP, DHCP_SERVER_PORT) &&
	       (address == policy->gateway || address == INADDR_BROADCAST);
}

static bool may_ask_name(const struct policy *policy, const struct packet *packet)
{
	const struct rule *rule = find_rule(policy, policy->name_server);

	return (!rule || rule->allow) &&
	       (is_for_port(packet, IPPROTO_UDP, DNS_PORT) || is_for_port(packet, IPPROTO_TCP, DNS_PORT));
}

/* A fragment shows no ports or flags that can be trusted, so its address alone decides. */
enum verdict policy_judge(const struct policy *policy, const struct host_check *host,
                          const struct packet *packet)
{
	uint32_t address;

	if (packet->type != ETHERTYPE_IP)
		return packet->type == ETHERTYPE_ARP ? VERDICT_PASS : VERDICT_DROP;
	address = get32(packet->destination);
	if (opens_nothing(policy, packet, address) ||
	    (address == policy->name_server ? may_ask_name(policy, packet)
	                                    : may_reach(policy, host, address)))
		return VERDICT_PASS;
	if (address >= IP(224, 0, 0) || address == (policy->gateway | ~range_mask(SUBNET_BITS)))
		return VERDICT_DROP;
	return packet_is(packet, IPPROTO_TCP) || packet_is(packet, IPPROTO_UDP) ||
	                       (packet_is(packet, IPPROTO_ICMP) && packet->body[0] == ICMP_ECHO)
	               ? VERDICT_REFUSE
	               : VERDICT_DROP;
}
