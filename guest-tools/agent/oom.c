#include "oom.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

static bool is_protected;

static void set_rank(const char *adjustment)
{
	int fd = is_protected ? open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC) : -1;

	if (fd < 0)
		return;
	(void)!write(fd, adjustment, strlen(adjustment));
	close(fd);
}

void oom_protect_agent(void)
{
	is_protected = true;
	oom_rank_as_agent();
}

void oom_rank_as_command(void)
{
	set_rank("1000");
}

void oom_rank_as_agent(void)
{
	set_rank("-1000");
}
