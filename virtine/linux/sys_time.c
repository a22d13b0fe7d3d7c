/* Clocks, and the calls that wait. */
#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/times.h>

#include "base/util.h"
#include "linux/syscalls.h"

/* A wait is cut to this, over a century, so that no sum of times overflows. */
#define LONGEST_SECONDS (INT64_C(1) << 32)

enum { FOREVER = -1, NS_PER_US = 1000, NS_PER_MS = 1000000, NS_PER_TICK = 10000000 };

/* The program's CPU time runs while a call does, from its first look at it. So other calls pay nothing. */
static int64_t cpu_time(struct process *process)
{
	const int64_t now = clock_ns(CLOCK_THREAD_CPUTIME_ID), last = process->call.cpu_time_read_at;

	process->call.cpu_time_read_at = now;
	return process->task.cpu_time += last && now > last ? now - last : 0;
}

static int64_t read_clock(struct process *process, clockid_t clock)
{
	if (clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
		return cpu_time(process);
	return (clock >= 0 && clock <= CLOCK_BOOTTIME) || clock == CLOCK_TAI ? clock_ns(clock) : -EINVAL;
}

static struct timespec to_timespec(int64_t ns)
{
	return (struct timespec){ ns / NS_PER_SECOND, ns % NS_PER_SECOND };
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

static long get_span(struct process *process, uint64_t address, int64_t *ns)
{
	struct timespec span;

	if (process_get(process, address, &span, sizeof(span)) < 0)
		return -EFAULT;
	if (span.tv_sec < 0 || span.tv_nsec < 0 || span.tv_nsec >= NS_PER_SECOND)
		return -EINVAL;
	*ns = MIN(span.tv_sec, LONGEST_SECONDS) * NS_PER_SECOND + span.tv_nsec;
	return 0;
}

/* After a signal the system call is made again, and waits only for the rest of its time. */
static long await(struct process *process, struct pollfd *watched, size_t count, int64_t ns)
{
	struct call *call = &process->call;
	struct timespec left;
	long result;

	call->wake_at = call->wake_at ?: now_ns() + ns;
	left = to_timespec(call->wake_at - now_ns());
	if (left.tv_sec < 0 || left.tv_nsec < 0)
		left = (struct timespec){ 0 };
	result = or_again(ppoll(watched, count, ns == FOREVER ? NULL : &left, NULL));
	if (result != SYSCALL_AGAIN)
		call->wake_at = 0;
	return result;
}

static long sleep_for(struct process *process, clockid_t clock, int flags, uint64_t address)
{
	const int64_t now = read_clock(process, clock);
	int64_t ns = 0;
	const long result = now < 0 ? now : get_span(process, address, &ns);

	return result ?: await(process, NULL, 0, flags & TIMER_ABSTIME ? MAX(ns - now, 0) : ns);
}

/* Only the caller's descriptors can be other than ready. */
static long poll_files(struct process *process, uint64_t address, uint32_t count, int64_t ns)
{
	struct pollfd asked[FILES_MAX], watched[FILES_MAX];
	long ready = 0, result;

	if (count > FILES_MAX)
		return -EINVAL;
	if (process_get(process, address, asked, count * sizeof(*asked)) < 0)
		return -EFAULT;
	for (uint32_t i = 0; i < count; i++) {
		const struct file *file = files_find(&process->task.files, asked[i].fd);
		const bool is_hosts = file && file->kind == FILE_DESCRIPTOR;

		if (asked[i].events & POLLIN && io_reaches_input(process, file))
			return SYSCALL_AGAIN;
		watched[i] = (struct pollfd){ .fd = is_hosts ? file->host : -1, .events = asked[i].events };
		if (file)
			asked[i].revents = is_hosts ? 0 : asked[i].events & (POLLIN | POLLOUT);
		else
			asked[i].revents = asked[i].fd < 0 ? 0 : POLLNVAL;
		ready += asked[i].revents != 0;
	}
	result = await(process, watched, count, ready ? 0 : ns);
	if (result < 0)
		return result;
	for (uint32_t i = 0; i < count; i++)
		asked[i].revents |= watched[i].revents;
	return process_put(process, address, asked, count * sizeof(*asked)) ?: ready + result;
}

static long serve_clocks(struct process *process, uint32_t number, const uint64_t *a)
{
	int64_t ns;

	switch (number) {
	case SYS_clock_gettime:
	case SYS_clock_getres: {
		struct timespec value;

		ns = read_clock(process, (clockid_t)a[0]);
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

long serve_time(struct process *process, uint32_t number, const uint64_t *a)
{
	int64_t ns = FOREVER;
	long result;

	switch (number) {
	case SYS_nanosleep:
		return sleep_for(process, CLOCK_MONOTONIC, 0, a[0]);
	case SYS_clock_nanosleep:
		return sleep_for(process, (clockid_t)a[0], (int)a[1], a[2]);
	case SYS_poll:
		return poll_files(process, a[0], a[1],
		                  (int)a[2] < 0 ? FOREVER : (int64_t)(int)a[2] * NS_PER_MS);
	case SYS_ppoll:
		result = a[2] ? get_span(process, a[2], &ns) : 0;
		return result ?: poll_files(process, a[0], a[1], ns);
	default:
		return serve_clocks(process, number, a);
	}
}
