#include <stdio.h>

#include "base/util.h"
#include "cli/commands.h"

static json_t *read_seconds(const struct syntax *syntax, const char *flag, const char *text)
{
	return text ? json_real((double)MAX(options_seconds(syntax, flag, text), 1) / NS_PER_SECOND) : NULL;
}

int command_timeout(int argc, char **argv)
{
	const char *name = NULL, *set = NULL, *extend = NULL;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 0, "set", "SECONDS", "kill it this long from now", .text = &set },
		{ 0, "extend", "SECONDS", "add this to the time that it has left", .text = &extend },
		{ 0 },
	};
	const struct syntax syntax = { "timeout", "-n NAME [--set SECONDS | --extend SECONDS]", flags, NULL };
	json_t *request, *reply, *left;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	if (set && extend)
		usage_error(&syntax, "give either --set or --extend");
	request = json_pack("{ssso*so*}", "op", "timeout", "seconds", read_seconds(&syntax, "set", set),
	                    "extend", read_seconds(&syntax, "extend", extend));
	reply = call_or_die(open_home_or_die(), name, request);
	left = json_object_get(reply, "seconds");
	if (json_is_number(left))
		printf("%.3f\n", json_number_value(left));
	else
		puts("none");
	json_decref(reply);
	return 0;
}
