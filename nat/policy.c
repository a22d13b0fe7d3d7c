#include "policy.h"

#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>

#include "base/util.h"
#include "protocol/policy_rules.h"

enum { DNS_PORT = 53 };

static bool may_reach(const struct policy *policy, const struct closed_set *closed,
                      const struct host_check *host, uint32_t address)
{
	enum reach reach;

	if (address == policy->gateway)
		address = INADDR_LOOPBACK;
	reach = policy_reach(policy, closed, address);
	return reach == REACH_UNLESS_HOST ? !host->is_own(host->context, address) : reach == REACH_OPEN;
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

static bool may_ask_name(const struct policy *policy, const struct closed_set *closed,
                         const struct packet *packet)
{
	return policy_reach(policy, closed, policy->name_server) == REACH_OPEN &&
	       (is_for_port(packet, IPPROTO_UDP, DNS_PORT) || is_for_port(packet, IPPROTO_TCP, DNS_PORT));
}

/* A fragment shows no ports or flags that can be trusted, so its address alone decides. */
enum verdict policy_judge(const struct policy *policy, const struct closed_set *closed,
                          const struct host_check *host, const struct packet *packet)
{
	uint32_t address;

	if (packet->type != ETHERTYPE_IP)
		return packet->type == ETHERTYPE_ARP ? VERDICT_PASS : VERDICT_DROP;
	address = get32(packet->destination);
	if (opens_nothing(policy, packet, address) ||
	    (address == policy->name_server ? may_ask_name(policy, closed, packet)
	                                    : may_reach(policy, closed, host, address)))
		return VERDICT_PASS;
	if (address >= INADDR_UNSPEC_GROUP || address == (policy->gateway | ~range_mask(SUBNET_BITS)))
		return VERDICT_DROP;
	return packet_is(packet, IPPROTO_TCP) || packet_is(packet, IPPROTO_UDP) ||
	                       (packet_is(packet, IPPROTO_ICMP) && packet->body[0] == ICMP_ECHO)
	               ? VERDICT_REFUSE
	               : VERDICT_DROP;
}
