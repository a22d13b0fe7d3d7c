#include "protocol/narrowing.h"

#include <arpa/inet.h>

#include "base/util.h"
#include "protocol/policy_rules.h"

static bool reaches_any(const struct policy *policy, const struct closed_set *closed, struct span span)
{
	for (uint64_t at = span.first; at <= span.last; at = (uint64_t)policy_run_end(policy, closed, at) + 1)
		if (policy_reach(policy, closed, at) != REACH_CLOSED)
			return true;
	return false;
}

static bool is_inside_a_deny(const struct policy *asked, struct range range)
{
	for (const struct rule *rule = asked->rules; rule < asked->rules + asked->rule_count; rule++)
		if (!rule->allow && rule->range.bits < range.bits && range_has(rule->range, range.first))
			return true;
	return false;
}

static int check_allows(const struct policy *source, const struct closed_set *closed,
                        const struct policy *asked, struct error *error)
{
	for (const struct rule *rule = asked->rules; rule < asked->rules + asked->rule_count; rule++) {
		const char *problem = NULL;

		if (!rule->allow)
			continue;
		if (!reaches_any(source, closed, range_span(rule->range)))
			problem = "the source cannot reach that, and a fork never widens; leave it out";
		else if (!is_inside_a_deny(asked, rule->range))
			problem =
				"a fork's allow is an exception to a wider deny; add deny=0.0.0.0/0 to allow nothing else";
		if (problem)
			return fail(error, "--network 'allow=%s/%u': %s",
			            inet_ntoa((struct in_addr){ htonl(rule->range.first) }), rule->range.bits,
			            problem);
	}
	return 0;
}

/* The span lies above all that the set has. */
static int append_span(struct closed_set *set, struct span span, struct error *error)
{
	if (set->count && set->spans[set->count - 1].last + 1 == span.first)
		set->spans[set->count - 1].last = span.last;
	else if (set->count < NAT_MAX_SPANS)
		set->spans[set->count++] = span;
	else
		return fail(
			error,
			"--network: a clone and its sources can close %d separate ranges in all; join some",
			NAT_MAX_SPANS);
	return 0;
}

int narrowing_add(const struct card_spec *spec, const struct closed_set *closed, const char *text,
                  struct closed_set *narrowed, struct error *error)
{
	struct card_spec asked = *spec;
	uint64_t at = 0;

	if (card_spec_replace_rules(&asked, text, error) < 0 ||
	    check_allows(&spec->policy, closed, &asked.policy, error) < 0)
		return -1;
	*narrowed = (struct closed_set){ 0 };
	while (at <= UINT32_MAX) {
		const struct span run = { at, policy_run_end(&asked.policy, closed, at) };
		const struct rule *rule = policy_find_rule(&asked.policy, at);

		if (((rule && !rule->allow) || closed_set_has(closed, (struct range){ at, 32 })) &&
		    append_span(narrowed, run, error) < 0)
			return -1;
		at = (uint64_t)run.last + 1;
	}
	return 0;
}

/* The widest that starts at `first` and ends by `last`. */
static struct range leading_range(uint32_t first, uint32_t last)
{
	struct range range = { first, 0 };

	while (range_span(range).first != first || range_span(range).last > last)
		range.bits++;
	return range;
}

/* A rule that lies wholly in a closed span goes. Any other is wider than the denies that it meets, and loses.
 */
bool narrowing_to_rules(struct policy *policy, const struct closed_set *closed)
{
	const uint32_t count = policy->rule_count;

	policy->rule_count = 0;
	for (uint32_t i = 0; i < count; i++)
		if (!closed_set_has(closed, policy->rules[i].range))
			policy->rules[policy->rule_count++] = policy->rules[i];
	for (const struct span *span = closed->spans; span < closed->spans + closed->count; span++) {
		for (uint64_t at = span->first; at <= span->last;) {
			const struct range range = leading_range(at, span->last);

			at = (uint64_t)range_span(range).last + 1;
			/* The rest of the guest's own subnet is never routed, and needs no rule. */
			if (range.bits >= SUBNET_BITS && policy_never_routes(policy, range.first) &&
			    !range_has(range, policy->name_server))
				continue;
			if (policy->rule_count == NAT_MAX_RULES)
				return false;
			policy->rules[policy->rule_count++] = (struct rule){ range, false };
		}
	}
	return true;
}
