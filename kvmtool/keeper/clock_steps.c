#include "keeper/clock_steps.h"

#include <fcntl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "client/agent.h"

#define PATIENCE_NS (2 * NS_PER_SECOND)

/* The timer never expires. It is there to be cancelled. */
int clock_steps_watch(void)
{
	const struct itimerspec never = { .it_value.tv_sec = INT64_MAX / NS_PER_SECOND - 1 };
	int fd = timerfd_create(CLOCK_REALTIME, TFD_NONBLOCK | TFD_CLOEXEC);

	if (fd >= 0 && timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL) < 0)
		fd_close(&fd);
	return fd;
}

/* A guest that misses this, being paused or busy, catches up at its agent's next request. */
void clock_steps_announce(const struct keeper *keeper, int watch)
{
	int home = keeper->config.home;
	struct error ignored;
	uint64_t expiries;

	(void)!read(watch, &expiries, sizeof(expiries));
	if (!keeper->config.devices->has_vsock || fork() != 0)
		return;
	home = openat(home, ".", O_RDONLY | O_DIRECTORY);
	fd_close_others(&home, 1);
	for (size_t i = 0; i < keeper->member_count; i++)
		agent_call(&(struct agent){ -1, keeper->members[i].name, now_ns() + PATIENCE_NS }, home,
		           AGENT_CHECK_DATE, NULL, 0, &ignored);
	_exit(0);
}
