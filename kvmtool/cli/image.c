#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/installed.h"
#include "cli/commands.h"

/* The builder is a program of its own. */
int command_image(int argc, char **argv)
{
	char builder[PATH_MAX];
	struct error error;

	(void)argc;
	if (installed_path("lkvm-image", builder, &error) < 0)
		die_of(&error);
	argv[0] = builder;
	execv(builder, argv);
	die(EXIT_FATAL, "cannot run %s: %s; build it with make", builder, strerror(errno));
}
