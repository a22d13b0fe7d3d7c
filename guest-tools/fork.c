/* fork [N]: clones this VM N times. Prints 0 in the source, and 1 to N in the clones. */
#include <limits.h>

#include "tool.h"

int main(int argc, char **argv)
{
	unsigned int count = tool_argument(argc, argv, "fork [N]", 1, 1, INT_MAX);
	int index = hyperfork_fork(count);

	if (index < 0)
		return tool_failure("fork");
	printf("%d\n", index);
	return 0;
}
