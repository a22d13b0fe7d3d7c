#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"

/* The builder is a program of its own, beside this one. */
int command_image(int argc, char **argv)
{
	char self[PATH_MAX], builder[PATH_MAX];

	(void)argc;
	if (!realpath("/proc/self/exe", self))
		die(EXIT_FATAL, "cannot find lkvm's own folder: %s; mount /proc", strerror(errno));
	snprintf(builder, sizeof(builder), "%s/lkvm-image", dirname(self));
	argv[0] = builder;
	execv(builder, argv);
	die(EXIT_FATAL, "cannot run %s: %s; build it with make", builder, strerror(errno));
}
