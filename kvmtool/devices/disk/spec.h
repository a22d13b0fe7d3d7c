/* What -d takes: a path, and options after commas. */
#pragma once

#include "storage/store.h"

struct disk_options {
	enum store_mode mode;
	bool direct;
};

/* `options` starts zeroed. Only the path is left in `spec`. */
int disk_spec_parse(char *spec, struct disk_options *options, struct error *error);
