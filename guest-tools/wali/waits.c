#include "waits.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "fail.h"
#include "instance.h"
#include "mapping.h"
#include "memory.h"
#include "signals.h"

enum { WOKEN, NOT_EQUAL, TIMED_OUT, NS_PER_SECOND = 1000000000 };

struct waiter {
	TAILQ_ENTRY(waiter) link;
	uint64_t address;
	atomic_int is_woken;
};

/* Under the lock of mapping.h, which a fork holds. */
static TAILQ_HEAD(, waiter) waiters = TAILQ_HEAD_INITIALIZER(waiters);

void waits_after_fork(void)
{
	TAILQ_INIT(&waiters);
}

static uint64_t address_of(uint32_t operand, uint32_t offset, size_t size)
{
	uint64_t address = (uint64_t)operand + offset;

	if (address % size || address + size > memory_size())
		fail(STATUS_TRAP, "wasm trap: an atomic access that is not aligned, or is out of bounds");
	return address;
}

/* A negative time has no end. */
static void sleep_until_woken(struct waiter *waiter, int64_t ns)
{
	struct timespec end;

	clock_gettime(CLOCK_MONOTONIC, &end);
	end.tv_nsec += ns % NS_PER_SECOND;
	end.tv_sec += ns / NS_PER_SECOND + end.tv_nsec / NS_PER_SECOND;
	end.tv_nsec %= NS_PER_SECOND;
	while (!waiter->is_woken)
		if (syscall(SYS_futex, &waiter->is_woken, FUTEX_WAIT_BITSET_PRIVATE, false,
		            ns < 0 ? NULL : &end, NULL, FUTEX_BITSET_MATCH_ANY) < 0 &&
		    errno == ETIMEDOUT)
			return;
}

static long wait_for(const long *a, size_t size)
{
	struct waiter waiter = { .address = address_of(a[0], a[3], size) };
	void *word = memory_base() + waiter.address;
	uint64_t mask = signals_leave_to_others();
	bool is_equal;

	if (instance_unwinding)
		return 0;
	mapping_lock();
	is_equal =
		size == sizeof(int32_t) ? *(_Atomic int32_t *)word == a[1] : *(_Atomic int64_t *)word == a[1];
	if (is_equal) {
		TAILQ_INSERT_TAIL(&waiters, &waiter, link);
		mapping_unlock();
		sleep_until_woken(&waiter, a[2]);
		mapping_lock();
		if (!waiter.is_woken)
			TAILQ_REMOVE(&waiters, &waiter, link);
	}
	mapping_unlock();
	signals_set_mask(mask);
	return !is_equal ? NOT_EQUAL : waiter.is_woken ? WOKEN : TIMED_OUT;
}

long hook_wait32(long *a)
{
	return wait_for(a, sizeof(int32_t));
}

long hook_wait64(long *a)
{
	return wait_for(a, sizeof(int64_t));
}

long hook_notify(long *a)
{
	uint64_t address = address_of(a[0], a[2], sizeof(int32_t));
	uint32_t woken = 0;

	mapping_lock();
	for (struct waiter *waiter = TAILQ_FIRST(&waiters), *next; waiter && woken < (uint32_t)a[1];
	     waiter = next) {
		next = TAILQ_NEXT(waiter, link);
		if (waiter->address != address)
			continue;
		TAILQ_REMOVE(&waiters, waiter, link);
		waiter->is_woken = true;
		syscall(SYS_futex, &waiter->is_woken, FUTEX_WAKE_PRIVATE, 1);
		woken++;
	}
	mapping_unlock();
	return woken;
}
