/*
 * A table of a struct's saved fields, which serves both to save and to load it.
 *
 * The table for struct NAME is called NAME_fields, and names every member: the saved ones in the order of the
 * format, each with the format version that added it, and then the others in NOT_SAVED. tests/test_devices.py
 * checks this against the compiler's view of the struct, so a new member cannot be forgotten.
 */
#pragma once

#include <stddef.h>

#include "base/archive.h"

struct field {
	uint32_t since; /* 0 ends the table */
	bool is_bool;
	size_t offset, size;
	const struct field *nested;
	void (*archive)(void *whole, struct archive *archive);
};

#define MEMBER_OF(type, member) (((struct type *)NULL)->member)

/* For a bool, or what archive_field() takes. */
#define SAVED(type, member, version)                                                                         \
	{                                                                                                    \
		.since = (version),                                                                          \
		.is_bool = __builtin_types_compatible_p(typeof(MEMBER_OF(type, member)), bool),              \
		.offset = offsetof(struct type, member), .size = sizeof(MEMBER_OF(type, member))             \
	}

/* For a struct that has a table of its own. */
#define SAVED_AS(type, member, version, table)                                                               \
	{                                                                                                    \
		.since = (version), .offset = offsetof(struct type, member), .nested = (table)               \
	}

/* For a member that needs a check or a conversion. The function is given the struct that the table is for. */
#define SAVED_BY(type, member, version, function)                                                            \
	{                                                                                                    \
		.since = (version), .offset = offsetof(struct type, member), .archive = (function)           \
	}

/* Ends a table. It lists the members that a restored VM builds anew, or can do without. */
#define NOT_SAVED(...)                                                                                       \
	{                                                                                                    \
		0                                                                                            \
	}

/* Loading an older version leaves the fields that it lacks as they are. Stops at the first failure. */
void archive_fields(struct archive *archive, void *whole, const struct field *fields);
