/* What a user-mode card's rules say of an address. lkvm-nat enforces that, and a fork narrows it. */
#pragma once

#include "protocol/nat_abi.h"

enum reach { REACH_CLOSED, REACH_OPEN, REACH_UNLESS_HOST };

/* The narrowest that has the address, and of two as narrow the one that denies; or NULL. */
const struct rule *policy_find_rule(const struct policy *policy, uint32_t address);

/* The gateway stands for the host's loopback, so ask about that in its place. */
enum reach policy_reach(const struct policy *policy, const struct closed_set *closed, uint32_t address);

/* The end of a run of addresses, from `address` on, that policy_reach() and the rules all treat alike. */
uint32_t policy_run_end(const struct policy *policy, const struct closed_set *closed, uint32_t address);

/* Whether it has all of the range. */
bool closed_set_has(const struct closed_set *closed, struct range range);

static inline struct span range_span(struct range range)
{
	const uint32_t mask = range_mask(range.bits);

	return (struct span){ range.first & mask, range.first | ~mask };
}
