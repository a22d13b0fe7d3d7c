#include "worker.h"

#include <signal.h>
#include <unistd.h>

#include "../port.h"

/* close_range(2) came with Linux 5.9. */
static void close_between(int first, int last)
{
	if (first <= last && close_range(first, last, 0) < 0)
		for (int fd = first; fd <= last; fd++)
			close(fd);
}

pid_t worker_fork(int keep)
{
	pid_t child = fork();

	if (child != 0)
		return child;
	close_between(STDERR_FILENO + 1, keep - 1);
	closefrom(keep < 0 ? STDERR_FILENO + 1 : keep + 1);
	signal(SIGCHLD, SIG_DFL);
	hyperfork_close_ports();
	return 0;
}
