/*
 * checkpoint: sets the point to rewind to. Prints 0, and after each rewind how many there have been.
 * rewind: takes this VM back to it. They are one file, since each static program adds 700 KiB to an image.
 */
#include <string.h>

#include "tool.h"

int main(int argc, char **argv)
{
	const char *name = program_invocation_short_name;
	int rewinds;

	(void)argv;
	if (argc > 1) {
		fprintf(stderr, "usage: %s\n", name);
		return 2;
	}
	rewinds = strcmp(name, "rewind") != 0 ? hyperfork_checkpoint() : hyperfork_rewind();
	if (rewinds < 0)
		return tool_failure(name);
	printf("%d\n", rewinds);
	return 0;
}
