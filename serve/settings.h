/* What the command line asks for. */
#pragma once

#include <limits.h>

#include "base/options.h"
#include "warm_up.h"

enum { PREFIX_MAX_BYTES = 24 };

struct settings {
	const char *listen, *metrics; /* the second may be NULL */
	const char *prefix;           /* of the VMs' names */
	long guest_port, concurrency, queue, max_private_mib;
	int64_t time_limit_ns, ready_timeout_ns;
	struct warm_up warm_ups[TEXTS_MAX];
	unsigned int warm_up_count;

	char lkvm[PATH_MAX];
	char **run_flags;
	int run_flag_count;
};

/* Exits on a bad flag or warm-up file. */
void settings_parse(struct settings *settings, int argc, char **argv);
