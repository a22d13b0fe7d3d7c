/* The linker sends the store's changes to files through faults.c. Countdowns of 0 are off. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { EXIT_CRASHED = 9 };

struct faults {
	unsigned int calls_until_crash, calls_until_full;
	bool no_fallocate;
	uint64_t calls, bytes_written, write_outs;
};

extern struct faults faults;
