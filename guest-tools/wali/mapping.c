/*
 * A page that the module has not mapped is still mapped in the process, with no access. A hole must never
 * open, even for a moment, since the runtime's next allocation could land in it. So a mapping that may fail
 * is made elsewhere and then moved into place.
 */
#include "mapping.h"

#include <errno.h>
#include <linux/magic.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "descriptors.h"
#include "memory.h"

/* The initial memory, and what the module adds with memory.grow, are in use from the start. */
enum { IN_USE, FREE };
enum { PLAIN = MAP_PRIVATE | MAP_ANONYMOUS, ANY_ACCESS = PROT_READ | PROT_WRITE | PROT_EXEC };

struct range {
	uint64_t start, size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t pages[MEMORY_RESERVED / MEMORY_PAGE] __attribute__((aligned(MEMORY_PAGE)));

/* This zeroes the list without touching its pages, most of which are never used. */
void mapping_begin(void)
{
	madvise(pages, sizeof(pages), MADV_DONTNEED);
}

void mapping_lock(void)
{
	pthread_mutex_lock(&lock);
}

void mapping_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static struct range range_of(long start, long size)
{
	return (struct range){ start, (size + MEMORY_PAGE - 1) & -(long)MEMORY_PAGE };
}

static void *at(struct range range)
{
	return memory_base() + range.start;
}

static void mark(struct range range, int state)
{
	memset(pages + range.start / MEMORY_PAGE, state, range.size / MEMORY_PAGE);
}

/* The first page is never the module's to map or change, as on Linux. */
static bool is_all(struct range range, int state)
{
	return range.start && range.start + range.size <= memory_size() &&
	       !memchr(pages + range.start / MEMORY_PAGE, !state, range.size / MEMORY_PAGE);
}

static long release(struct range range)
{
	if (range.size && mmap(at(range), range.size, PROT_NONE, PLAIN | MAP_FIXED, -1, 0) == MAP_FAILED)
		return -errno;
	mark(range, FREE);
	return 0;
}

static bool grow_to(uint64_t end)
{
	uint64_t size = memory_size();
	int64_t start;

	if (end <= size)
		return true;
	start = memory_grow(end - size);
	return start >= 0 &&
	       release((struct range){ start, (end - size + WASM_PAGE - 1) & -(uint64_t)WASM_PAGE }) == 0;
}

/* Returns the lowest free range, or -ENOMEM. */
static long find_room(uint64_t size)
{
	for (;;) {
		uint8_t *end = pages + memory_size() / MEMORY_PAGE, *first, *next = pages + 1;
		uint64_t count = size / MEMORY_PAGE;

		while (next < end && (first = memchr(next, FREE, end - next))) {
			next = memrchr(first, IN_USE,
			               count < (size_t)(end - first) ? count : (size_t)(end - first));
			if (!next && count <= (size_t)(end - first))
				return (first - pages) * MEMORY_PAGE;
			if (!next) {
				end = first;
				break;
			}
		}
		if (!grow_to((end > pages ? end - pages : 1) * MEMORY_PAGE + size))
			return -ENOMEM;
	}
}

static long place(struct range wanted, int flags)
{
	if (!(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) {
		wanted.start &= -(uint64_t)MEMORY_PAGE;
		return is_all(wanted, FREE) ? (long)wanted.start : find_room(wanted.size);
	}
	if (wanted.start % MEMORY_PAGE)
		return -EINVAL;
	if (!wanted.start)
		return -EPERM;
	if (!grow_to(wanted.start + wanted.size))
		return -ENOMEM;
	return flags & MAP_FIXED_NOREPLACE && !is_all(wanted, FREE) ? -EEXIST : (long)wanted.start;
}

static long move_in(void *mapping, struct range range)
{
	if (mremap(mapping, range.size, range.size, MREMAP_MAYMOVE | MREMAP_FIXED, at(range)) == MAP_FAILED) {
		long error = -errno;

		release(range);
		munmap(mapping, range.size);
		return error;
	}
	mark(range, IN_USE);
	return range.start;
}

/* Nothing in linear memory can be executed. */
static int host_access(int access)
{
	return access & PROT_EXEC ? (access & ~PROT_EXEC) | PROT_READ : access;
}

static long map(struct range range, int access, int flags, int file, long offset)
{
	int kept = MAP_TYPE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE | MAP_LOCKED | MAP_NONBLOCK |
	           MAP_SYNC;
	struct statfs system = { 0 };
	void *mapping;
	long start;

	if (!(flags & MAP_ANONYMOUS) && fstatfs(file, &system) < 0 && errno == EBADF)
		return -EBADF;
	/* The kernel would round a huge mapping up, beyond its range. */
	if (!range.size || access & ~ANY_ACCESS || flags & (MAP_HUGETLB | MAP_GROWSDOWN) ||
	    system.f_type == HUGETLBFS_MAGIC)
		return -EINVAL;
	start = place(range, flags);
	if (start < 0)
		return start;
	range.start = start;
	if ((flags & kept) == PLAIN && is_all(range, FREE)) {
		if (mprotect(at(range), range.size, host_access(access)) < 0)
			return -errno;
		mark(range, IN_USE);
		return start;
	}
	mapping = mmap(NULL, range.size, host_access(access), flags & kept, file, offset);
	return mapping == MAP_FAILED ? -errno : move_in(mapping, range);
}

static long unmap(struct range range)
{
	uint64_t size = memory_size();

	if (!range.start || range.start % MEMORY_PAGE || !range.size)
		return -EINVAL;
	if (range.start >= size)
		return 0;
	range.size = range.size < size - range.start ? range.size : size - range.start;
	return release(range);
}

/* A mapping grows only by moving, though perhaps to the same address. */
static long remap(struct range old, struct range new, int flags)
{
	bool is_fixed = flags & MREMAP_FIXED;
	void *taken, *grown;
	long start;

	if (old.start % MEMORY_PAGE || !old.size || !new.size || flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED) ||
	    flags == MREMAP_FIXED ||
	    (is_fixed && new.start < old.start + old.size &&old.start < new.start + new.size))
		return -EINVAL;
	if (!is_all(old, IN_USE))
		return -EFAULT;
	if (!is_fixed && new.size <= old.size)
		return release((struct range){ old.start + new.size, old.size - new.size })
		               ?: (long)old.start;
	if (!flags)
		return -ENOMEM;
	mark(old, FREE);
	start = is_fixed ? place(new, MAP_FIXED) : place((struct range){ old.start, new.size }, 0);
	mark(old, IN_USE);
	if (start < 0)
		return start;
	new.start = start;
	taken = mremap(at(old), old.size, old.size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
	if (taken == MAP_FAILED)
		return -errno;
	grown = mremap(taken, old.size, new.size, MREMAP_MAYMOVE);
	if (grown == MAP_FAILED) {
		move_in(taken, old);
		return -ENOMEM;
	}
	release(old);
	return move_in(grown, new);
}

static long unlocking(long result)
{
	mapping_unlock();
	return result;
}

long hook_grow(long *a)
{
	int64_t start;

	mapping_lock();
	start = memory_grow((uint64_t)(uint32_t)a[0] * WASM_PAGE);
	return unlocking(start < 0 ? -1 : start / WASM_PAGE);
}

/* The file that is mapped must be the one that was checked. */
long call_mmap(long *a)
{
	pthread_mutex_t *file = a[3] & MAP_ANONYMOUS ? NULL : descriptor_lock(a[4]);
	long result;

	mapping_lock();
	result = unlocking(map(range_of(a[0], a[1]), a[2], a[3], a[4], a[5]));
	if (file)
		pthread_mutex_unlock(file);
	return result;
}

long call_munmap(long *a)
{
	mapping_lock();
	return unlocking(unmap(range_of(a[0], a[1])));
}

long call_mremap(long *a)
{
	mapping_lock();
	return unlocking(remap(range_of(a[0], a[1]), range_of(a[4], a[2]), a[3]));
}

static long change(int (*function)(void *, size_t, int), const long *a, int how)
{
	struct range range = range_of(a[0], a[1]);

	if (range.start % MEMORY_PAGE)
		return -EINVAL;
	if (range.size && !is_all(range, IN_USE))
		return -ENOMEM;
	return function(at(range), range.size, how) < 0 ? -errno : 0;
}

long call_mprotect(long *a)
{
	if (a[2] & ~ANY_ACCESS)
		return -EINVAL;
	mapping_lock();
	return unlocking(change(mprotect, a, host_access(a[2])));
}

long call_msync(long *a)
{
	return change(msync, a, a[2]);
}

/* MADV_DONTFORK is not here, since it would leave a hole in a child. */
long call_madvise(long *a)
{
	switch (a[2]) {
	case MADV_NORMAL ... MADV_DONTNEED:
	case MADV_FREE ... MADV_REMOVE:
	case MADV_DOFORK ... MADV_PAGEOUT:
		mapping_lock();
		return unlocking(change(madvise, a, a[2]));
	default:
		return -EINVAL;
	}
}

/* WALI has no break. An unchanged one is how Linux refuses, and malloc then uses mmap. */
long call_brk(long *a)
{
	(void)a;
	return 0;
}
