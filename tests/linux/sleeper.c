/* Sleeps and prints on every CPU, each of which only its own timer wakes. */
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "workload.h"

static void sleep_and_print(unsigned int thread, unsigned long number)
{
	(void)thread, (void)number;
	usleep(100000);
	dprintf(1, "<%d>", sched_getcpu());
}

int main(void)
{
	workload_run(1, sleep_and_print);
	return 0;
}
