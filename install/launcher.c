/* The wheel's commands. A wheel can hold no link, so this starts its namesake in ../lib/hyperfork. */
#include <err.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_FATAL = 128 };

int main(int argc, char **argv)
{
	char self[PATH_MAX] = "", *program, *search_path;
	const char *folder, *name;

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		err(EXIT_FATAL, "cannot find its own folder; mount /proc");
	name = strrchr(self, '/') + 1;
	folder = dirname(self);
	/* The image builder is to run under the Python that has the wheel's dependencies. */
	if (argc > 1 && !strcmp(argv[1], "image") &&
	    asprintf(&search_path, "%s:%s", folder, getenv("PATH") ?: "/usr/bin:/bin") > 0)
		setenv("PATH", search_path, 1);
	if (asprintf(&program, "%s/../lib/hyperfork/%s", folder, name) < 0)
		err(EXIT_FATAL, "cannot start");
	execv(program, argv);
	err(EXIT_FATAL, "cannot run %s; install the wheel again", program);
}
