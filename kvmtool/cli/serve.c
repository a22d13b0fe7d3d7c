#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/installed.h"
#include "cli/commands.h"

int command_serve(int argc, char **argv)
{
	char server[PATH_MAX];
	struct error error;

	(void)argc;
	if (installed_path("lkvm-serve", server, &error) < 0)
		die_of(&error);
	argv[0] = server;
	execv(server, argv);
	die(EXIT_FATAL, "cannot run %s: %s; build it with make", server, strerror(errno));
}
