/* done [STATUS]: ends this VM with that status. */
#include "tool.h"

int main(int argc, char **argv)
{
	hyperfork_done(tool_argument(argc, argv, "done [STATUS]", 0, 0, 255));
	return tool_failure("done");
}
