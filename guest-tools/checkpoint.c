/* checkpoint: sets the point to rewind to. Prints 0, and after each rewind how many there have been. */
#include "tool.h"

int main(int argc, char **argv)
{
	int rewinds;

	tool_no_argument(argc, argv);
	rewinds = hyperfork_checkpoint();
	if (rewinds < 0)
		return tool_failure("checkpoint");
	printf("%d\n", rewinds);
	return 0;
}
