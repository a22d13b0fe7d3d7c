/*
 * Fills as many MiB as its argument says, and waits. A call then writes to as many pages as its one byte of
 * input says, checks that they were clean, and exits with that number.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, MOST_PAGES = 16 };

int main(int argc, char **argv)
{
	const size_t filled = (argc > 1 ? strtoul(argv[1], NULL, 10) : 0) << 20 ?: MOST_PAGES * PAGE;
	unsigned char pages = 0;
	volatile char *heap;

	heap = mmap(NULL, filled, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memset((char *)heap, 1, filled);
	if (read(STDIN_FILENO, &pages, 1) < 0)
		_exit(UCHAR_MAX);
	for (size_t i = 0; i < pages; i++)
		if (heap[i * PAGE]++ != 1)
			_exit(UCHAR_MAX);
	_exit(pages);
}
