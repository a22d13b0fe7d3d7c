/* What the guest's small programs share. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "port.h"

/* Returns the only argument, or `absent` if there is none. Exits with 2 unless it is from `low` to `high`. */
static inline unsigned int tool_argument(int argc, char **argv, const char *usage, long absent, long low,
                                         long high)
{
	char *end;
	long value;

	if (argc < 2)
		return absent;
	value = strtol(argv[1], &end, 10);
	if (argc > 2 || end == argv[1] || *end || value < low || value > high) {
		fprintf(stderr, "usage: %s, from %ld to %ld\n", usage, low, high);
		exit(2);
	}
	return value;
}

static inline int tool_failure(const char *name)
{
	fprintf(stderr, "%s: %s\n", name, hyperfork_strerror(errno));
	return 1;
}
