#include "cli/commands.h"
#include "cli/each.h"

int command_balloon(int argc, char **argv)
{
	const char *name = NULL;
	long inflate = 0, deflate = 0;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 'i', "inflate", "MIB", "take this much from the guest", 1, INT32_MAX, .integer = &inflate },
		{ 'd', "deflate", "MIB", "give this much back", 1, INT32_MAX, .integer = &deflate },
		{ 0 },
	};
	const struct syntax syntax = { "balloon", "-n NAME (-i MIB | -d MIB)", flags, NULL };

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	if (!inflate && !deflate)
		usage_error(&syntax, "give --inflate or --deflate");
	return ask_each(name, json_pack("{sssI}", "op", "balloon", "mib", (json_int_t)(inflate ?: -deflate)),
	                NULL);
}
