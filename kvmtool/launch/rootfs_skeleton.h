/* What a root that shows the host's programs holds. */
#pragma once

#include <sys/stat.h>

#define GUEST_HOME "/virt/home"

struct skeleton_entry {
	const char *path; /* absolute */
	mode_t mode;      /* with the type */
	const char *text; /* a file's contents, or a link's target */
};

/* A folder comes before what it holds. Ends with an empty entry. */
extern const struct skeleton_entry rootfs_skeleton[];
