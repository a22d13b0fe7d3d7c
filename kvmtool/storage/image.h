/*
 * The file or block device under a disk, and the locks on it. They belong to open descriptions, so they
 * follow the descriptors into clones and go when the last holder dies.
 */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "base/io.h"

#define IMAGE_MAX_SIZE (UINT64_C(8) << 40)

struct image {
	char *path; /* absolute, with no links; NULL for a part of a saved file */
	struct stat status;
	uint64_t start, size;
	struct backing reader;

	/* Held by a family's first VM and its keeper, and -1 elsewhere */
	struct backing writer;
	uint64_t identity; /* found as the writer is opened, since a confined VM cannot read sysfs */
	int exclusive;     /* keeps a block device from being mounted */
};

int image_open(struct image *image, const char *path, bool writable, bool direct, struct error *error);

/* Takes a part of an open file, which stays the caller's, and neither reads nor locks it. */
int image_open_part(struct image *image, int fd, uint64_t start, uint64_t size, struct error *error);

int image_open_writer(struct image *image, struct error *error);

/*
 * These try once. The error's code is EINPROGRESS if the only obstacle is a merge, which is worth waiting
 * for, and EBUSY for any other user.
 */
int image_lock_for_writing(struct image *image, struct error *error);
int image_lock_for_reading(const struct image *image, struct error *error);
void image_unlock_reader(const struct image *image);
void image_unlock_writer(const struct image *image);

/* From now on, nothing is merged into the image while `reader` is open anywhere. */
int image_mark_in_use(const struct image *image, struct error *error);

/* For whoever is about to replace a file. It fails if a VM, ours or QEMU's, has the file as a disk. */
int image_check_replaceable(int folder, const char *name, const char *shown, struct error *error);

/* Needs the writer. */
bool image_is_in_use(const struct image *image);

void image_close_writer(struct image *image);
