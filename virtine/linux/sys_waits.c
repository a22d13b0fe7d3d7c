/* The calls that wait: for a time, or for a descriptor. */
#include <linux/futex.h>
#include <poll.h>
#include <sys/select.h>

#include "base/util.h"
#include "linux/syscalls.h"

/* A wait is cut to this, over a century, so that no sum of times overflows. */
#define LONGEST_SECONDS (INT64_C(1) << 32)

enum { FOREVER = -1, NS_PER_US = 1000, NS_PER_MS = 1000000, SETS = 3, WORD_BITS = 64 };

/* Reads a struct timespec, or with NS_PER_US for `unit` a struct timeval. NULL is FOREVER. */
static long get_span(struct process *process, uint64_t address, int64_t unit, int64_t *ns)
{
	struct timespec span;

	*ns = FOREVER;
	if (!address)
		return 0;
	if (process_get(process, address, &span, sizeof(span)) < 0)
		return -EFAULT;
	if (span.tv_sec < 0 || span.tv_nsec < 0 || span.tv_nsec >= NS_PER_SECOND / unit)
		return -EINVAL;
	*ns = MIN(span.tv_sec, LONGEST_SECONDS) * NS_PER_SECOND + span.tv_nsec * unit;
	return 0;
}

/* After a signal the system call is made again, and waits only for the rest of its time. */
static long await(struct process *process, struct pollfd *watched, size_t count, int64_t ns)
{
	struct call *call = &process->call;
	const int64_t now = now_ns();
	struct timespec left;
	long result;

	call->wake_at = call->wake_at ?: now + ns;
	left = to_timespec(MAX(call->wake_at - now, 0));
	result = or_again(ppoll(watched, count, ns == FOREVER ? NULL : &left, NULL));
	if (result != SYSCALL_AGAIN)
		call->wake_at = 0;
	return result;
}

static long sleep_for(struct process *process, clockid_t clock, bool is_absolute, uint64_t address)
{
	const int64_t now = clocks_read(process, clock);
	int64_t ns;
	long result;

	if (now < 0 || !address)
		return now < 0 ? now : -EFAULT;
	result = get_span(process, address, 1, &ns);
	return result ?: await(process, NULL, 0, is_absolute ? MAX(ns - now, 0) : ns);
}

/* With one thread there is no one to wake, and a wait can end only by its timeout. */
static long futex(struct process *process, const uint64_t *a)
{
	const int operation = (int)a[1] & FUTEX_CMD_MASK;
	const clockid_t clock = a[1] & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
	uint32_t value;

	if (operation == FUTEX_WAKE || operation == FUTEX_WAKE_BITSET)
		return 0;
	if (operation != FUTEX_WAIT && operation != FUTEX_WAIT_BITSET)
		return -ENOSYS;
	if (process_get(process, a[0], &value, sizeof(value)) < 0)
		return -EFAULT;
	if (value != (uint32_t)a[2])
		return -EAGAIN;
	if (!a[3])
		return process_refuse(process, VIRTINE_UNSUPPORTED,
		                      "a virtine has no threads to wait for" NEEDS_LINUX);
	return sleep_for(process, clock, operation == FUTEX_WAIT_BITSET, a[3]) ?: -ETIMEDOUT;
}

/* Only the caller's descriptors can be other than ready. */
static long await_files(struct process *process, struct pollfd *asked, size_t count, int64_t ns)
{
	struct pollfd watched[FILES_MAX];
	long ready = 0, result;

	for (size_t i = 0; i < count; i++) {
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
	for (size_t i = 0; i < count; i++)
		asked[i].revents |= watched[i].revents;
	return result < 0 ? result : ready + result;
}

static long poll_files(struct process *process, uint64_t address, uint32_t count, int64_t ns)
{
	struct pollfd asked[FILES_MAX];
	long ready;

	if (count > FILES_MAX)
		return -EINVAL;
	if (process_get(process, address, asked, count * sizeof(*asked)) < 0)
		return -EFAULT;
	ready = await_files(process, asked, count, ns);
	return ready < 0 ? ready : process_put(process, address, asked, count * sizeof(*asked)) ?: ready;
}

/* `a` has the number of descriptors, and then the sets for reading, writing and urgent data. */
static long select_files(struct process *process, const uint64_t *a, int64_t ns)
{
	static const short events[SETS] = { POLLIN, POLLOUT, POLLPRI };
	static const short answers[SETS] = { POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI };
	const uint32_t count = MIN((uint32_t)a[0], FILES_MAX);
	const size_t size = howmany(count, WORD_BITS) * sizeof(uint64_t);
	struct pollfd asked[FILES_MAX];
	fd_set sets[SETS] = { 0 };
	long ready;

	for (int set = 0; set < SETS; set++)
		if (a[1 + set] && process_get(process, a[1 + set], &sets[set], size) < 0)
			return -EFAULT;
	for (uint32_t fd = 0; fd < count; fd++) {
		asked[fd] = (struct pollfd){ .fd = -1 };
		for (int set = 0; set < SETS; set++)
			if (FD_ISSET(fd, &sets[set]))
				asked[fd] = (struct pollfd){ (int)fd, asked[fd].events | events[set], 0 };
		if (asked[fd].events && !files_find(&process->task.files, fd))
			return -EBADF;
	}
	ready = await_files(process, asked, count, ns);
	if (ready < 0)
		return ready;
	ready = 0;
	for (int set = 0; set < SETS; set++) {
		for (uint32_t fd = 0; fd < count; fd++) {
			if (!(asked[fd].revents & answers[set]))
				FD_CLR(fd, &sets[set]);
			ready += FD_ISSET(fd, &sets[set]) != 0;
		}
		if (a[1 + set] && process_put(process, a[1 + set], &sets[set], size) < 0)
			return -EFAULT;
	}
	return ready;
}

long serve_waits(struct process *process, uint32_t number, const uint64_t *a)
{
	int64_t ns;

	switch (number) {
	case SYS_nanosleep:
		return sleep_for(process, CLOCK_MONOTONIC, false, a[0]);
	case SYS_clock_nanosleep:
		return sleep_for(process, (clockid_t)a[0], a[1] & TIMER_ABSTIME, a[2]);
	case SYS_futex:
		return futex(process, a);
	case SYS_poll:
		return poll_files(process, a[0], a[1],
		                  (int)a[2] < 0 ? FOREVER : (int64_t)(int)a[2] * NS_PER_MS);
	case SYS_ppoll:
		return get_span(process, a[2], 1, &ns) ?: poll_files(process, a[0], a[1], ns);
	case SYS_select:
	case SYS_pselect6:
		return get_span(process, a[4], number == SYS_select ? NS_PER_US : 1, &ns)
		               ?: select_files(process, a, ns);
	default:
		return SYSCALL_UNKNOWN;
	}
}
