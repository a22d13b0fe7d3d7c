#include "leftovers.h"

#include <fcntl.h>
#include <sanitizer/allocator_interface.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "fuzz.h"
#include "wrap.h"

enum { ALLOCATIONS_MAX = 1 << 16, MAPPINGS_MAX = 1 << 12, PAGE = 4096 };

struct mapping {
	char *start, *end;
};

static _Thread_local bool tracking;
static void *allocations[ALLOCATIONS_MAX];
static struct mapping mappings[MAPPINGS_MAX];
static size_t allocation_count, mapping_count;
static int first_fd;

static void *track(void *memory)
{
	if (tracking && memory) {
		require(allocation_count < ALLOCATIONS_MAX);
		allocations[allocation_count++] = memory;
	}
	return memory;
}

static void note_malloc(const volatile void *memory, size_t size)
{
	(void)memory, (void)size;
}

static void note_free(const volatile void *memory)
{
	for (size_t i = tracking ? allocation_count : 0; i-- > 0;)
		if (allocations[i] == memory) {
			allocations[i] = allocations[--allocation_count];
			return;
		}
}

WRAP(void *, malloc, size_t size)
{
	return track(real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
	return track(real_calloc(count, size));
}

WRAP(void *, realloc, void *old, size_t size)
{
	return track(real_realloc(old, size));
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
	return track(real_reallocarray(old, count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
	return track(real_aligned_alloc(alignment, size));
}

WRAP(char *, realpath, const char *path, char *resolved)
{
	return resolved ? real_realpath(path, resolved) : track(real_realpath(path, NULL));
}

WRAP(char *, strdup, const char *text)
{
	return track(real_strdup(text));
}

static void add_mapping(char *start, char *end)
{
	require(mapping_count < MAPPINGS_MAX);
	if (start < end)
		mappings[mapping_count++] = (struct mapping){ start, end };
}

static void forget_range(char *start, size_t size)
{
	char *end = start + roundup(size, PAGE);

	for (size_t i = mapping_count; i-- > 0;) {
		struct mapping old = mappings[i];

		if (old.end <= start || end <= old.start)
			continue;
		mappings[i] = mappings[--mapping_count];
		add_mapping(old.start, start);
		add_mapping(end, old.end);
	}
}

static void *track_range(char *start, size_t size)
{
	if (tracking && start != MAP_FAILED) {
		forget_range(start, size);
		add_mapping(start, start + roundup(size, PAGE));
	}
	return start;
}

WRAP(void *, mmap, void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
	return track_range(real_mmap(at, size, protection, flags, fd, offset), size);
}

WRAP(int, munmap, void *start, size_t size)
{
	int result = real_munmap(start, size);

	if (tracking && result == 0)
		forget_range(start, size);
	return result;
}

/* The monitor closes all that it does not know of, which must not include libFuzzer's files or the peers. */
WRAP(int, close_range, unsigned int first, unsigned int last, int flags)
{
	first = MAX(first, (unsigned int)first_fd);
	last = MIN(last, FUZZ_SAFE_FDS - 1U);
	return first <= last ? real_close_range(first, last, flags) : 0;
}

WRAP(int, close, int fd)
{
	return tracking && fd >= 0 && fd < first_fd ? 0 : real_close(fd);
}

void leftovers_init(void)
{
	require(__sanitizer_install_malloc_and_free_hooks(note_malloc, note_free));
}

void leftovers_begin(void)
{
	first_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	tracking = true;
}

void leftovers_take_back(void)
{
	tracking = false;
	while (allocation_count)
		free(allocations[--allocation_count]);
	for (; mapping_count; mapping_count--)
		munmap(mappings[mapping_count - 1].start,
		       mappings[mapping_count - 1].end - mappings[mapping_count - 1].start);
	closefrom(first_fd);
}

size_t leftovers_allocations(void)
{
	return allocation_count;
}
