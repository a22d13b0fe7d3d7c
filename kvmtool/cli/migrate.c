#include "cli/commands.h"

int command_migrate(int argc, char **argv)
{
	(void)argc, (void)argv;
	die(EXIT_FATAL, "this build cannot migrate");
}
