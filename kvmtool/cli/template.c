#include <stdio.h>

#include "cli/commands.h"
#include "client/copies.h"
#include "protocol/control.h"

int command_template(int argc, char **argv)
{
	const char *source = NULL, *name = NULL;
	bool working_set = true, json = false;
	long pool = 0;
	const struct flag flags[] = {
		{ 'n', "src", "SOURCE", "the VM to copy", .text = &source },
		{ 0, "name", "SOURCE", "the same", .text = &source },
		{ 'd', "dst", "NAME", "the template's name", .text = &name },
		{ 0, "pool", "K", "keep K clones built and waiting", 0, POOL_MAX, .integer = &pool },
		{ 0, "working-set", NULL, "map the pages that clones use ahead of time (default)",
		  .on = &working_set },
		{ 0, "json", NULL, "print its pid, and the time and memory that it took", .on = &json },
		{ 0 },
	};
	const struct syntax syntax = { "template", "-n SOURCE -d NAME [FLAGS]", flags, NULL };
	struct copies_order order;
	struct error error;
	json_t *reply;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, source);
	if (!name)
		usage_error(&syntax, "name the template with -d");
	order = (struct copies_order){ open_home_or_die(), source, name, .timeout_ms = CLIENT_WAIT_FOR_EVER };
	order.request =
		json_pack("{sssisb}", "op", "template", "pool", (int)pool, "working_set", working_set);
	reply = copies_ask(&order, &error);
	if (!reply)
		die_of(&error);
	if (json)
		print_json(reply);
	else
		puts(name);
	return 0;
}
