/* Does for one input what the end of a process would. What libc allocates for itself is left alone. */
#pragma once

#include <stddef.h>

void leftovers_init(void);
void leftovers_begin(void);
void leftovers_take_back(void);

/* How many of the allocations since leftovers_begin() are still in use. */
size_t leftovers_allocations(void);
