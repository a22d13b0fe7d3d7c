/* rewind: takes this VM back to its checkpoint. */
#include "tool.h"

int main(int argc, char **argv)
{
	tool_no_argument(argc, argv);
	hyperfork_rewind();
	return tool_failure("rewind");
}
