#include "monitor/saved/frozen.h"

#include <signal.h>
#include <unistd.h>

#include "base/title.h"
#include "monitor/monitor.h"

static void *await_hang_up(void *peer)
{
	struct pollfd watched = { .fd = (int)(intptr_t)peer };

	if (poll(&watched, 1, -1) > 0)
		_exit(EXIT_FATAL);
	return NULL;
}

/* Without its thread the copy still ends, when it next has something to tell its peer. */
pid_t frozen_copy_for(struct monitor *monitor, int peer, int64_t *pause_ns, struct error *error)
{
	const bool is_template = monitor_is_template(monitor);
	pthread_t watcher;
	sigset_t signals;
	pid_t child;

	if (monitor->process.ending.at)
		return fail(error, "'%s' has ended; see lkvm list --ended", monitor->member.name);
	child = fork_frozen(monitor, peer, pause_ns, error);
	if (child != 0)
		return child;
	title_set("lkvm: frozen copy of %s", monitor->member.name);
	/* A live VM's working set is for RAM in huge pages, and a restored VM's is in a file. */
	if (!is_template)
		monitor->working_set.count = 0;
	pthread_create(&watcher, NULL, await_hang_up, (void *)(intptr_t)peer); /* NOLINT(*-int-to-ptr) */
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	return 0;
}
