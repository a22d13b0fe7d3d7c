/* Picks the scenario. */
#include <asm/bootparam.h>

#include "guest.h"

extern const struct scenario __start_scenarios[], __stop_scenarios[];

static bool is_first_word(const char *word, const char *line)
{
	while (*word && *word == *line)
		word++, line++;
	return !*word && (!*line || *line == ' ');
}

void guest_main(const struct boot_params *params)
{
	const char *name = (const char *)(uintptr_t)params->hdr.cmd_line_ptr;

	build_tables();
	load_tables();
	for (const struct scenario *scenario = __start_scenarios; scenario < __stop_scenarios; scenario++)
		if (is_first_word(scenario->name, name))
			scenario->play();
	out8(RESET_PORT, RESET_VALUE);
}
