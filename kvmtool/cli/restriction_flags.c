#include "cli/restriction_flags.h"

#include "launch/amounts.h"

/* Several flags count as one with all their keys. Returns NULL if there is none. */
static json_t *join_rules(const struct syntax *syntax, const struct texts *rules)
{
	json_t *joined = NULL;

	for (unsigned int i = 0; i < rules->count; i++) {
		json_t *before = joined;

		joined = json_sprintf("%s%s%s", before ? json_string_value(before) : "", before ? "," : "",
		                      rules->items[i]);
		json_decref(before);
		if (!joined)
			usage_error(syntax, "--network takes deny=RANGE, allow=RANGE and none");
	}
	return joined;
}

json_t *restriction_flags_encode(const struct syntax *syntax, const struct restriction_flags *flags)
{
	json_t *memory =
		flags->memory ? json_integer((json_int_t)amount_of_ram("clone-memory", flags->memory)) : NULL;
	json_t *cpu = flags->cpu ? json_real(amount_of_cores(syntax, flags->cpu)) : NULL;

	return json_pack("{so*so*so*}", "network", join_rules(syntax, &flags->rules), "memory", memory, "cpu",
	                 cpu);
}
