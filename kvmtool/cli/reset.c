#include "cli/commands.h"

static int ask(const char *operation, int argc, char **argv)
{
	const char *name = NULL;
	bool json = false;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 0, "json", NULL, "print the pages copied and the time that it took", .on = &json },
		{ 0 },
	};
	const struct syntax syntax = { operation, "-n CLONE [FLAGS]", flags, NULL };
	json_t *reply;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	reply = ask_for_copy(name, NULL, json_pack("{ss}", "op", operation));
	if (json)
		print_json(reply);
	else
		json_decref(reply);
	return 0;
}

int command_checkpoint(int argc, char **argv)
{
	return ask("checkpoint", argc, argv);
}

int command_reset(int argc, char **argv)
{
	return ask("reset", argc, argv);
}
