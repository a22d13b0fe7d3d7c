#include "base/util.h"
#include "cli/commands.h"
#include "cli/each.h"
#include "protocol/statistics.h"

static void print_statistics(const json_t *reply)
{
	puts("*** Guest memory statistics ***");
	for (size_t tag = 0; tag < ARRAY_SIZE(statistics); tag++)
		printf("%s: %" JSON_INTEGER_FORMAT "\n", statistics[tag].label,
		       json_integer_value(json_object_get(reply, statistics[tag].key)));
}

int command_stat(int argc, char **argv)
{
	const char *name = NULL;
	bool all = false, memory = false;
	const struct flag flags[] = {
		{ 'm', "memory", NULL, "the guest's memory statistics; it needs run --balloon",
		  .on = &memory },
		NAME_FLAG(&name),
		ALL_FLAG(&all),
		{ 0 },
	};
	const struct syntax syntax = { "stat", "-m (-n NAME | --all)", flags, NULL };

	options_parse(&syntax, argc, argv);
	require_name_or_all(&syntax, name, all);
	if (!memory)
		usage_error(&syntax, "give --memory");
	return ask_each(name, json_pack("{ss}", "op", "stat"), print_statistics);
}
