#include <string.h>

#include "cli/commands.h"
#include "cli/run.h"
#include "launch/run_flags.h"

int command_sandbox(int argc, char **argv)
{
	struct run_settings settings;
	int flags = 1, command;

	while (flags < argc && strcmp(argv[flags], "--") != 0)
		flags++;
	command = flags + 1;
	/* A command of one word needs no "--". */
	if (flags == argc && argc > 1 && argv[argc - 1][0] != '-')
		command = --flags;
	run_flags_parse(&settings, flags, argv);
	if (command >= argc)
		usage_error(&(struct syntax){ .command = "sandbox" }, "give a command, after --");
	if (settings.sandbox_script)
		usage_error(&(struct syntax){ .command = "sandbox" }, "give either a command or --sandbox");
	settings.command = argv + command;
	settings.boot.is_job = true;
	return run_vm(&settings);
}
