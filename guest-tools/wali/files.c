#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

#include "descriptors.h"
#include "kernel.h"
#include "memory.h"
#include "startup.h"
#include "wali_arch.h"

enum { MODULE, HOST };

/* WALI has x86-64's values. */
static const int moved_flags[][2] = {
	{ 040000, O_DIRECT },
	{ 0200000, O_DIRECTORY },
	{ 0400000, O_NOFOLLOW },
	{ 0100000, KERNEL_LARGEFILE },
};

static int move_flags(int flags, int from, int to)
{
	int kept = flags, moved = 0;

	for (size_t i = 0; i < sizeof(moved_flags) / sizeof(*moved_flags); i++) {
		kept &= ~moved_flags[i][from];
		moved |= flags & moved_flags[i][from] ? moved_flags[i][to] : 0;
	}
	return kept | moved;
}

int open_flags_to_host(int flags)
{
	return move_flags(flags, MODULE, HOST);
}

int open_flags_to_module(int flags)
{
	return move_flags(flags, HOST, MODULE);
}

long call_openat(long *a)
{
	return startup_names_environment(a[1]) ? startup_open_environment()
	                                       : descriptor_admit(kernel_call(SYS_openat, a));
}

long call_access(long *a)
{
	return startup_names_environment(a[0]) ? 0 : KERNEL(faccessat, AT_FDCWD, a[0], a[1]);
}

long call_poll(long *a)
{
	int milliseconds = a[2];
	struct timespec limit = { milliseconds / 1000, milliseconds % 1000 * 1000000L };

	return KERNEL(ppoll, a[0], a[1], milliseconds < 0 ? 0 : (long)&limit);
}

long call_select(long *a)
{
	struct timespec limit;
	struct timeval given;
	long result;

	if (!a[4])
		return KERNEL(pselect6, a[0], a[1], a[2], a[3]);
	if (memory_read(&given, a[4], sizeof(given)) < 0)
		return -EFAULT;
	if (given.tv_usec < 0 || __builtin_add_overflow(given.tv_sec, given.tv_usec / 1000000, &limit.tv_sec))
		return -EINVAL;
	limit.tv_nsec = given.tv_usec % 1000000 * 1000;
	result = KERNEL(pselect6, a[0], a[1], a[2], a[3], (long)&limit);
	TIMESPEC_TO_TIMEVAL(&given, &limit);
	memory_write(a[4], &given, sizeof(given));
	return result;
}

/* The C library's does not enter the kernel. */
long call_clock_gettime(long *a)
{
	struct timespec now;

	return clock_gettime(a[0], &now) < 0 ? -errno : memory_write(a[1], &now, sizeof(now));
}
