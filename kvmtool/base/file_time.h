/* A write leaves a file's times as they are if it falls in the same tick of the file system's clock. */
#pragma once

#include <sys/stat.h>

#include "base/util.h"

/* The kernel's tick, and that of file systems which count in one or two seconds. */
#define FINE_TICK_NS (NS_PER_SECOND / 50)
#define COARSE_TICK_NS (3 * NS_PER_SECOND)

/* The wall time from which any write will show. */
static inline int64_t file_settled_at(const struct stat *file)
{
	return file->st_ctim.tv_sec * NS_PER_SECOND + file->st_ctim.tv_nsec +
	       (file->st_ctim.tv_nsec ? FINE_TICK_NS : COARSE_TICK_NS);
}
