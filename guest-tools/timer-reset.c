/* timer-reset: has the monitor print the time since the last reset. Images link it as /reset. */
#include "tool.h"

int main(void)
{
	return hyperfork_timer_reset() < 0 ? tool_failure("timer-reset") : 0;
}
