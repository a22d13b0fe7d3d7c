/* What shows that a read-only disk is the one that a VM was saved with. See docs/internals/saved-state.md. */
#pragma once

#include "storage/image.h"

struct seal {
	uint8_t hash[16];

	/* The file's device, inode and two times. All are zero if a change might not show in them. */
	uint64_t stamp[4];
};

/* Reads the whole image, apart from its holes. Fails with ESTALE if it changes meanwhile. */
int seal_make(struct seal *seal, const struct image *image);

/*
 * Returns 1 if the image is as it was sealed, or 0. Anyone who can stat a file can forge its stamp, so that
 * spares the reading only if `trust_stamp` says that the user has chosen this file.
 */
int seal_matches(const struct seal *seal, const struct image *image, bool trust_stamp);
