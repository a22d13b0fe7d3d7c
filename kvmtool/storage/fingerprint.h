/* Ways to recognise an image after a crash. Both are FNV-1a hashes. */
#pragma once

#include "storage/image.h"

/* Which file or device it is. That outlasts writes and reboots, and differs for a new file of that name. */
uint64_t fingerprint_identity(const struct image *image);

/* Its first MiB. A block device has no time of change, but file systems keep one there. */
int fingerprint_start(const struct image *image, uint64_t *hash);
