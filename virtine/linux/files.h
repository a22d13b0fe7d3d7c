/*
 * A process's descriptors, as plain data that a reset copies back. A file that was open at the snapshot is
 * shared by every VM, so its offset is kept here and never in the host's descriptor.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "linux/policy.h"

enum { FILES_MAX = 256, FILES_STANDARD = 3 };

enum file_kind {
	FILE_INPUT,
	FILE_OUTPUT,
	FILE_ERRORS,
	FILE_NULL,
	FILE_ZERO,
	FILE_RANDOM,
	FILE_DESCRIPTOR, /* one of the caller's */
	FILE_REGULAR,
	FILE_FOLDER,
};

/* What open(2) makes, and dup(2) shares. */
struct file {
	uint8_t kind;
	bool is_own; /* `host` and `path` are this call's to free, and not the snapshot's or the caller's */
	uint16_t references;
	int flags;
	int host; /* or -1 */
	int64_t offset;
	union {
		char *path;                /* of a folder */
		const struct grant *grant; /* of a descriptor */
	};
};

struct files {
	uint8_t slots[FILES_MAX]; /* for each descriptor, 1 plus its file's index; or 0 */
	uint8_t directory;        /* the same for the working directory */
	unsigned int used;
	/* The first three are always what the program was given as its standard streams. */
	struct file open[UINT8_MAX];
};

int files_init(struct files *files, const char *directory, struct error *error);
/* Installs the policy's descriptors. */
int files_grant(struct files *files, const struct policy *policy, struct error *error);

struct file *files_find(struct files *files, uint64_t descriptor);
struct file *files_directory(struct files *files);

/* Takes over what `file` owns, even if it returns NULL for want of room. files_set() or the like follows. */
struct file *files_make(struct files *files, struct file file);
/* Points a slot at a file, or at NULL, and closes what it had. */
void files_set(struct files *files, uint8_t *slot, struct file *file);
/* Gives the file the lowest free descriptor from `least` up. Returns that, or -EMFILE. */
long files_add(struct files *files, struct file *file, unsigned int least);

/* For a copy of files that a snapshot owns. */
void files_disown(struct files *files);
void files_close_own(struct files *files);
