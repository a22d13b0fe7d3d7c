/* The calls that read a clock. */
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/times.h>

#include "base/util.h"
#include "linux/syscalls.h"

enum { NS_PER_US = 1000, NS_PER_TICK = 10000000 };

/* The program's CPU time runs while a call does, from its first look at it. So other calls pay nothing. */
static int64_t cpu_time(struct process *process)
{
	const int64_t now = clock_ns(CLOCK_THREAD_CPUTIME_ID), last = process->call.cpu_time_read_at;

	process->call.cpu_time_read_at = now;
	return process->task.cpu_time += last && now > last ? now - last : 0;
}

int64_t clocks_read(struct process *process, clockid_t clock)
{
	if (clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
		return cpu_time(process);
	return (clock >= 0 && clock <= CLOCK_BOOTTIME) || clock == CLOCK_TAI ? clock_ns(clock) : -EINVAL;
}

static struct timeval to_timeval(int64_t ns)
{
	return (struct timeval){ ns / NS_PER_SECOND, ns % NS_PER_SECOND / NS_PER_US };
}

/* Most of these calls take NULL for an answer that is not wanted. */
static long put_if_asked(struct process *process, uint64_t address, const void *value, size_t size)
{
	return address ? process_put(process, address, value, size) : 0;
}

long serve_clocks(struct process *process, uint32_t number, const uint64_t *a)
{
	int64_t ns;

	switch (number) {
	case SYS_clock_gettime:
	case SYS_clock_getres: {
		struct timespec value;

		ns = clocks_read(process, (clockid_t)a[0]);
		value = to_timespec(number == SYS_clock_gettime ? ns : 1);
		if (ns < 0 || (number == SYS_clock_getres && !a[1]))
			return MIN(ns, 0);
		return process_put(process, a[1], &value, sizeof(value));
	}
	case SYS_gettimeofday: {
		const struct timeval value = to_timeval(clock_ns(CLOCK_REALTIME));

		return put_if_asked(process, a[0], &value, sizeof(value))
		               ?: put_if_asked(process, a[1], &(struct timezone){ 0 },
		                               sizeof(struct timezone));
	}
	case SYS_time: {
		const time_t value = clock_ns(CLOCK_REALTIME) / NS_PER_SECOND;

		return put_if_asked(process, a[0], &value, sizeof(value)) ?: value;
	}
	case SYS_times: {
		const struct tms value = { .tms_utime = cpu_time(process) / NS_PER_TICK };

		return put_if_asked(process, a[0], &value, sizeof(value)) ?: now_ns() / NS_PER_TICK;
	}
	case SYS_getrusage: {
		const struct rusage value = { .ru_utime = to_timeval((int)a[0] < 0 ? 0 : cpu_time(process)) };

		return process_put(process, a[1], &value, sizeof(value));
	}
	default:
		return SYSCALL_UNKNOWN;
	}
}
