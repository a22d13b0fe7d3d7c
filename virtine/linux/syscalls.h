/* The system calls, in families. One that no family knows is denied. */
#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/util.h"
#include "linux/process.h"

#define NEEDS_LINUX "; run the program in a clone, with lkvm serve"

/* What a family returns, besides a result for the program. */
#define SYSCALL_UNKNOWN LONG_MIN
#define SYSCALL_AGAIN (LONG_MIN + 1) /* it has done nothing, and is to be made again */

/* `a` holds the six arguments. */
typedef long syscall_family(struct process *process, uint32_t number, const uint64_t *a);
syscall_family serve_attributes, serve_clocks, serve_descriptors, serve_identity, serve_io, serve_memory,
	serve_paths, serve_signals, serve_waits;

/* NULL for a number that has none. */
const char *syscall_name(uint32_t number);

/* or_errno() for a call of the host's that may block. */
static inline long or_again(long result)
{
	return result < 0 && errno == EINTR ? SYSCALL_AGAIN : or_errno(result);
}

static inline struct timespec to_timespec(int64_t ns)
{
	return (struct timespec){ ns / NS_PER_SECOND, ns % NS_PER_SECOND };
}

/* In nanoseconds, or -EINVAL. */
int64_t clocks_read(struct process *process, clockid_t clock);

/* Adds to the call's stdout or stderr. */
long io_capture(struct process *process, enum file_kind stream, const struct iovec *parts, int count);

/* Whether to use this file would be the first look at the input, at which the snapshot is taken. */
bool io_reaches_input(struct process *process, const struct file *file);

/* Writes a struct stat into the program's memory. */
long descriptors_stat(struct process *process, const struct file *file, uint64_t address);
