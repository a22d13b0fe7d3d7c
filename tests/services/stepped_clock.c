/*
 * Linked into lkvm, this lets a test move the host's date without touching the real one. In the folder that
 * STEPPED_CLOCK names, the file "lead" holds the seconds to add to the date and to the uptime, as 64 bits
 * each. The FIFO "steps" stands for the timer that a step cancels.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "../fuzz/wrap.h"

static const volatile int64_t *lead;

static int open_in_folder(const char *name)
{
	const int folder = open(getenv("STEPPED_CLOCK") ?: "", O_PATH), fd = openat(folder, name, O_RDWR);

	close(folder);
	return fd;
}

__attribute__((constructor)) static void map_lead(void)
{
	const int fd = open_in_folder("lead");

	lead = mmap(NULL, 2 * sizeof(*lead), PROT_READ, MAP_SHARED, fd, 0);
	if (lead == MAP_FAILED)
		abort();
	close(fd);
}

WRAP(int, clock_gettime, clockid_t clock, struct timespec *now)
{
	const int result = real_clock_gettime(clock, now);

	if ((clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME) && lead)
		now->tv_sec += lead[clock == CLOCK_BOOTTIME];
	return result;
}

WRAP(int, timerfd_create, int clock, int flags)
{
	return clock == CLOCK_REALTIME ? open_in_folder("steps") : real_timerfd_create(clock, flags);
}

WRAP(int, timerfd_settime, int fd, int flags, const struct itimerspec *time, struct itimerspec *old)
{
	return flags & TFD_TIMER_CANCEL_ON_SET ? 0 : real_timerfd_settime(fd, flags, time, old);
}
