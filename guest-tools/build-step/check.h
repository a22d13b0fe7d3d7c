/* This program has one task and a VM to itself, so any failure simply ends it. */
#pragma once

#include <err.h>

enum { STATUS_STEP_BROKEN = 125 };

/* Ends the program with "cannot ACTION OBJECT" and errno's text if `result` is negative. */
static inline long check(long result, const char *action, const char *object)
{
	if (result < 0)
		err(STATUS_STEP_BROKEN, "cannot %s %s", action, object);
	return result;
}
