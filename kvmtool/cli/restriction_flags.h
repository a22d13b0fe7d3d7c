/* The flags with which a fork narrows what its clones may use. */
#pragma once

#include <jansson.h>

#include "base/options.h"

struct restriction_flags {
	struct texts rules;
	const char *memory, *cpu;
};

/* clang-format off */
#define RESTRICTION_FLAGS(to) \
	{ 0, "network", "RULES", "narrow a clone's network: none, or deny=RANGE,allow=RANGE,...", \
	  .texts = &(to)->rules }, \
	{ 0, "clone-memory", "SIZE", "a tighter limit on a clone's own memory", .text = &(to)->memory }, \
	{ 0, "clone-cpu", "CORES", "a tighter limit on a clone's CPU time", .text = &(to)->cpu }
/* clang-format on */

/* Returns the keys that they add to a fork request. A bad value ends the program. */
json_t *restriction_flags_encode(const struct syntax *syntax, const struct restriction_flags *flags);
