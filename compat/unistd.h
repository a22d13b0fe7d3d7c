#pragma once

#include_next <unistd.h>

#if defined(__GLIBC__) && __GLIBC_MINOR__ < 34
#include <sys/syscall.h>

#define close_range(first, last, flags) ((int)syscall(SYS_close_range, first, last, flags))
#define closefrom(first) ((void)close_range(first, ~0U, 0))
#endif
