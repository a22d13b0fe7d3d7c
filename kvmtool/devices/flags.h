/* The flags of `run` and `restore` that belong to devices. Each is declared in a struct virtio_type. */
#pragma once

#include <stdint.h>

#include "base/options.h"
#include "protocol/host_needs.h"

enum { DEVICE_MAX_FLAGS = 2, DEVICE_FLAGS_IN_ALL = 12 };

enum flag_kind { FLAG_SWITCH, FLAG_TEXT, FLAG_TEXTS, FLAG_INTEGER };

struct device_flag {
	enum flag_kind kind;
	struct flag flag; /* with no place for its value */
	/* Set if `restore` takes it too: its value's name there, if that differs, and its help. */
	const char *restore_value, *restore_help;
};

/* Only the field for the flag's kind is used, and it is zero unless the flag was given. */
struct flag_value {
	bool on;
	const char *text;
	struct texts texts;
	long integer;
};

/* It starts zeroed. */
struct device_options {
	struct flag_value values[DEVICE_FLAGS_IN_ALL];
	bool has_root; /* a shared folder is the guest's root, so the first disk is not */
};

/* Some device must have a flag of that name. Like strchr(3), it is const only if its argument is. */
struct flag_value *device_option(const struct device_options *options, const char *name);

/* Writes a table for options_parse(), with no end, and returns the place after it. */
struct flag *device_flags_list(struct flag *to, struct device_options *options, bool for_restore);

/*
 * What a restored VM's devices may have of this host. A saved file is untrusted, so a folder, a tap, a script
 * or a wider network comes from the flags of `restore` alone.
 */
struct grants {
	const struct device_options *options;

	/* Writable disk N starts at disk_at[N] in this file, which is only read and stays the caller's. */
	int disk_file;
	uint64_t disk_at[DISKS_MAX];
};

/* The values of a repeatable flag. */
const struct texts *grants_for(const struct grants *grants, const char *name);
