/* For floor.c, where any failure is the end. */
#pragma once

#include <err.h>
#include <sys/ioctl.h>

static inline long must(long result, const char *what)
{
	if (result == -1)
		err(1, "%s", what);
	return result;
}

#define KVM(fd, request, arg) must(ioctl(fd, request, arg), #request)
