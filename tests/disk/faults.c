#include "faults.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

struct faults faults;

static bool strikes(void)
{
	faults.calls++;
	if (faults.calls_until_crash && !--faults.calls_until_crash)
		_exit(EXIT_CRASHED);
	if (!faults.calls_until_full || --faults.calls_until_full)
		return false;
	errno = ENOSPC;
	return true;
}

#define WRAP(name, parameters, arguments)                                                                    \
	int __real_##name parameters;                                                                        \
	int __wrap_##name parameters                                                                         \
	{                                                                                                    \
		return strikes() ? -1 : __real_##name arguments;                                             \
	}

WRAP(ftruncate, (int fd, off_t size), (fd, size))
WRAP(renameat, (int from, const char *old, int to, const char *new), (from, old, to, new))
WRAP(unlinkat, (int folder, const char *name, int flags), (folder, name, flags))

/* Only processes crash here, so real syncs would show nothing and take long. */
int __wrap_fsync(int fd)
{
	(void)fd;
	return strikes() ? -1 : 0;
}

int __wrap_fdatasync(int fd)
{
	return __wrap_fsync(fd);
}

int __wrap_sync_file_range(int fd, off_t at, off_t size, unsigned int flags)
{
	(void)fd, (void)at, (void)size, (void)flags;
	faults.write_outs++;
	return 0;
}

int __real_fallocate(int fd, int mode, off_t at, off_t size);
int __wrap_fallocate(int fd, int mode, off_t at, off_t size)
{
	errno = EOPNOTSUPP;
	return faults.no_fallocate || strikes() ? -1 : __real_fallocate(fd, mode, at, size);
}

ssize_t __real_pwritev(int fd, const struct iovec *parts, int count, off_t at);
ssize_t __wrap_pwritev(int fd, const struct iovec *parts, int count, off_t at)
{
	ssize_t written = strikes() ? -1 : __real_pwritev(fd, parts, count, at);

	faults.bytes_written += written < 0 ? 0 : written;
	return written;
}
