/* What a program's path stands for, and the one way in which a file of the host's is opened for it. */
#pragma once

#include "linux/process.h"

enum place_kind {
	PLACE_DENIED,
	PLACE_GRANTED,
	PLACE_ON_THE_WAY, /* a folder above a granted one: it can be entered, but not listed */
	PLACE_DEVICE,     /* one that needs nothing of the host, such as /dev/null */
	PLACE_STREAM,     /* such as /dev/stdin */
	PLACE_ABSENT,     /* a file that a C library looks for by itself, and does without */
};

struct place {
	enum place_kind kind;
	char path[PATH_MAX];       /* as in linux/policy.h, though ".." may remain below a granted folder */
	const struct grant *grant; /* and its path below that */
	const char *rest;
	int number;                      /* a device's enum file_kind, or a stream's descriptor */
	bool ends_in_slash, ends_in_dot; /* each means that it must be a folder */
};

/*
 * Finds the path at `address`, for the access that VIRTINE_READ or VIRTINE_WRITE or both name, or with 0 for
 * a look at its status. Fails with minus an errno value, also if it has ended the call with a denial.
 */
long lookup(struct process *process, int at, uint64_t address, unsigned int access, struct place *place);

/* The same for a change that opens no file. The place is a granted one, and not for one use. */
long lookup_to_change(struct process *process, int at, uint64_t address, unsigned int access,
                      struct place *place);

/*
 * Opens a granted place, and returns the descriptor or minus an errno value. Unless O_PATH is given it must
 * be a regular file or a folder. It is never outside the granted folder, nor in /proc.
 */
long lookup_open(struct process *process, const struct place *place, int flags, mode_t mode);

/* Opens the folder that holds a granted place, and points `name` at its last part. */
long lookup_open_parent(struct process *process, struct place *place, const char **name);
