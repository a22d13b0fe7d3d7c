/* mmap and its kin. */
#include "module.h"

static char *pointer(int64_t result)
{
	CHECK(result > 0);
	return (char *)(uintptr_t)result;
}

static void files(void)
{
	int file = sys_open("file", O_RDWR | O_CREAT, 0600);
	char *shared, *private, text[4] = "";

	EXPECT(sys_write(file, map(2 * PAGE, PROT_READ), 2 * PAGE), 2 * PAGE);
	shared = pointer(sys_mmap(0, PAGE, READ_WRITE, MAP_SHARED, file, PAGE));
	private = pointer(sys_mmap(0, 2 * PAGE, READ_WRITE, MAP_PRIVATE, file, 0));
	shared[0] = 's';
	EXPECT(((volatile char *)private)[PAGE], 's');
	private[PAGE + 1] = 'p';
	EXPECT(sys_pread64(file, text, 3, PAGE), 3);
	CHECK(same(text, "s"));
	/* One that fails leaves what was there. */
	EXPECT(sys_mmap((uintptr_t)shared, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, 99, 0), -EBADF);
	EXPECT(shared[0], 's');
	EXPECT(sys_mmap((uintptr_t)shared, PAGE, READ_WRITE, MAP_PRIVATE | 0x100000, file, 0), -EEXIST);
}

static void shared_with_a_child(void)
{
	char *shared = pointer(sys_mmap(0, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	char *private = map(PAGE, READ_WRITE);
	int64_t child = sys_fork();

	if (child == 0) {
		*shared = *private = 1;
		leave(0);
	}
	EXPECT(status_of(child), 0);
	CHECK(*shared == 1 && *private == 0);
}

static void own_growth_is_left_alone(void)
{
	char *first = map(PAGE, READ_WRITE), *own = (char *)(__builtin_wasm_memory_grow(0, 1) << 16);

	CHECK(first < own && map(32 * PAGE, READ_WRITE) >= own + 65536);
}

static void all_of_the_memory(void)
{
	char *large = map(0x70000000, PROT_NONE);

	EXPECT(sys_mmap(0, 0x20000000, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), -ENOMEM);
	EXPECT(sys_munmap(large, 0x70000000), 0);
	CHECK(map(0x7f000000, PROT_NONE) == large);
}

/* Each page has its owner's mark, so two mappings that overlap show. */
static void churn(void)
{
	struct {
		char *start;
		size_t pages;
	} slots[32] = { 0 };
	uint32_t random = 1;

	for (int turn = 0; turn < 3000; turn++) {
		int mark = ((random = random * 1103515245 + 12345) >> 16) % 32 + 1;
		size_t pages = (random >> 21) % 24, kept = slots[mark - 1].pages;
		char *start = slots[mark - 1].start;

		if (kept && pages % 4 == 0) {
			EXPECT(sys_munmap(start, kept * PAGE), 0);
			pages = 0;
		} else if (pages) {
			start = kept ? pointer(sys_mremap(start, kept * PAGE, pages * PAGE, 1, 0))
			             : map(pages * PAGE - 1, READ_WRITE);
		}
		for (size_t page = 0; page < pages; page++) {
			EXPECT(start[page * PAGE], page < kept ? mark : 0);
			start[page * PAGE] = mark;
		}
		slots[mark - 1].start = start;
		slots[mark - 1].pages = pages;
	}
	CHECK(__builtin_wasm_memory_size(0) < 128);
}

CASES(CASE(files), CASE(shared_with_a_child), CASE(own_growth_is_left_alone), CASE(all_of_the_memory),
      CASE(churn))
