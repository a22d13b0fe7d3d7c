#include "cli/commands.h"
#include "client/control.h"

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
	struct client client;
	struct error error;
	json_t *reply;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	if (client_open(&client, open_home_or_die(), name, CLIENT_WAIT_FOR_EVER, &error) < 0 ||
	    !(reply = client_call(&client, json_pack("{ss}", "op", operation), &error)))
		die_of(&error);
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
