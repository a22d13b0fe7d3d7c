#include "cli/commands.h"
#include "client/migration.h"

int command_migrate(int argc, char **argv)
{
	const char *name = NULL, *timeout = "30";
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 0, "timeout", "SECONDS", "give up if the stream stalls this long (default 30)",
		  .text = &timeout },
		{ 0 },
	};
	const struct syntax syntax = { "migrate", "-n NAME [--timeout SECONDS] [-- COMMAND...]", flags,
		                       NULL };
	char **command = options_parse_leading(&syntax, argc, argv);
	const int64_t timeout_ns = options_seconds(&syntax, "timeout", timeout);

	require_name(&syntax, name);
	migrate_vm(open_home_or_die(), name, command, timeout_ns);
	return 0;
}
