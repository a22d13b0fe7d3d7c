#include "descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel.h"

/* Linux puts a position-independent program and its mappings above this, even with 39 bits of address. */
#define NEAR_OFFSETS (1UL << 36)

enum { LOCKS = 256, BEYOND_ERRORS = -8192 };

static pthread_mutex_t locks[LOCKS];

pthread_mutex_t *descriptor_lock(long file)
{
	pthread_mutex_t *own = &locks[(unsigned)file % LOCKS];

	pthread_mutex_lock(own);
	return own;
}

void descriptors_after_fork(void)
{
	memset(locks, 0, sizeof(locks));
}

/* Only a file whose offsets are addresses takes a negative one. No name can hide that. */
static long check(int file)
{
	off_t offset = lseek(file, BEYOND_ERRORS, SEEK_SET);

	if (offset == BEYOND_ERRORS)
		return -EACCES;
	return offset == -1 && errno == EBADF ? -EBADF : 0;
}

long descriptor_admit(long file)
{
	pthread_mutex_t *held;

	if (file < 0 || check(file) != -EACCES)
		return file;
	held = descriptor_lock(file);
	close(file);
	pthread_mutex_unlock(held);
	return -EACCES;
}

static long replace(long number, const long *a, long file)
{
	pthread_mutex_t *held = descriptor_lock(file);
	long result = kernel_call(number, a);

	pthread_mutex_unlock(held);
	return result;
}

static long reach(long number, const long *a, uint64_t offset)
{
	pthread_mutex_t *held;
	long result;

	if (offset < NEAR_OFFSETS)
		return kernel_call(number, a);
	held = descriptor_lock(a[0]);
	result = check(a[0]) ?: kernel_call(number, a);
	pthread_mutex_unlock(held);
	return result;
}

long call_close(long *a)
{
	return replace(SYS_close, a, a[0]);
}

long call_dup3(long *a)
{
	return replace(SYS_dup3, a, a[1]);
}

long call_dup2(long *a)
{
	long result;

	if ((int)a[0] != (int)a[1])
		return call_dup3(a);
	result = KERNEL(fcntl, a[0], F_GETFD);
	return result < 0 ? result : (int)a[0];
}

/* Short steps add up. */
long call_lseek(long *a)
{
	return reach(SYS_lseek, a, (int)a[2] == SEEK_CUR && a[1] ? NEAR_OFFSETS : (uint64_t)a[1]);
}

long call_pread64(long *a)
{
	return reach(SYS_pread64, a, a[3]);
}

long call_pwrite64(long *a)
{
	return reach(SYS_pwrite64, a, a[3]);
}

long call_preadv(long *a)
{
	return reach(SYS_preadv, a, a[3]);
}

long call_pwritev(long *a)
{
	return reach(SYS_pwritev, a, a[3]);
}
