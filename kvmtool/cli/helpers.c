/* The commands that are programs of their own, which lie beside lkvm. */
#include <errno.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/installed.h"
#include "cli/commands.h"

static noreturn void become(const char *name, char **argv)
{
	char program[PATH_MAX];
	struct error error;

	if (installed_path(name, program, &error) < 0)
		die_of(&error);
	argv[0] = program;
	execv(program, argv);
	die(EXIT_FATAL, "cannot run %s: %s; build it with make", program, strerror(errno));
}

int command_call(int argc, char **argv)
{
	struct utsname host;

	(void)argc;
	if (uname(&host) == 0 && strcmp(host.machine, "x86_64") != 0)
		die(EXIT_FATAL,
		    "virtines need an x86-64 host; use a clone, with lkvm exec --fork or lkvm serve");
	become("lkvm-call", argv);
}

int command_image(int argc, char **argv)
{
	(void)argc;
	become("lkvm-image", argv);
}

int command_serve(int argc, char **argv)
{
	(void)argc;
	become("lkvm-serve", argv);
}
