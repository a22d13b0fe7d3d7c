#include "protocol/policy_rules.h"

#include "base/util.h"

#define IP(a, b, c) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8)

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

const struct rule *policy_find_rule(const struct policy *policy, uint32_t address)
{
	const struct rule *best = NULL;

	for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++)
		if (range_has(rule->range, address) &&
		    (!best || rule->range.bits > best->range.bits ||
		     (rule->range.bits == best->range.bits && !rule->allow)))
			best = rule;
	return best;
}

bool closed_set_has(const struct closed_set *closed, struct range range)
{
	const struct span wanted = range_span(range);

	for (const struct span *span = closed->spans; span < closed->spans + closed->count; span++)
		if (span->first <= wanted.first && wanted.last <= span->last)
			return true;
	return false;
}

enum reach policy_reach(const struct policy *policy, const struct closed_set *closed, uint32_t address)
{
	const struct rule *rule = policy_find_rule(policy, address);

	if (closed_set_has(closed, (struct range){ address, 32 }) || (rule && !rule->allow))
		return REACH_CLOSED;
	if (address == policy->name_server)
		return REACH_OPEN;
	if (policy_never_routes(policy, address))
		return REACH_CLOSED;
	if (rule)
		return REACH_OPEN;
	for (size_t i = 0; i < ARRAY_SIZE(closed_ranges); i++)
		if (range_has(closed_ranges[i], address))
			return REACH_CLOSED;
	return REACH_UNLESS_HOST;
}

/* Shortens the run so that it crosses neither edge of the span. */
static void stop_at_edge(struct span *run, struct span span)
{
	if (run->first < span.first)
		run->last = MIN(run->last, span.first - 1);
	else if (run->first <= span.last)
		run->last = MIN(run->last, span.last);
}

uint32_t policy_run_end(const struct policy *policy, const struct closed_set *closed, uint32_t address)
{
	const struct range special[] = {
		{ 0, 8 },
		{ IP(224, 0, 0), 3 },
		{ policy->gateway, SUBNET_BITS },
		{ policy->name_server, 32 },
	};
	struct span run = { address, UINT32_MAX };

	for (size_t i = 0; i < ARRAY_SIZE(special); i++)
		stop_at_edge(&run, range_span(special[i]));
	for (size_t i = 0; i < ARRAY_SIZE(closed_ranges); i++)
		stop_at_edge(&run, range_span(closed_ranges[i]));
	for (size_t i = 0; i < policy->rule_count; i++)
		stop_at_edge(&run, range_span(policy->rules[i].range));
	for (size_t i = 0; i < closed->count; i++)
		stop_at_edge(&run, closed->spans[i]);
	return run.last;
}
