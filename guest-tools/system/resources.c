#include "resources.h"

#include <sys/resource.h>

/* Some programs close every descriptor below the soft limit, one by one, so that is the lower. */
enum { OPEN_FILES = 1 << 16, MOST_OPEN_FILES = 1 << 20 };

void resources_raise_limits(void)
{
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ OPEN_FILES, MOST_OPEN_FILES });
	setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
}
