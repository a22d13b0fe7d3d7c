#include "cli/commands.h"

int command_balloon(int argc, char **argv)
{
	(void)argc;
	die(EXIT_UNKNOWN_COMMAND, "%s is not built", argv[0]);
}
