#include "base/installed.h"

#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

int installed_path(const char *name, char path[PATH_MAX], struct error *error)
{
	char program[PATH_MAX] = "";

	if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
		return fail_errno(error, "cannot find lkvm's own folder; mount /proc");
	snprintf(path, PATH_MAX, "%.3800s/%.255s", dirname(program), name);
	return access(path, F_OK) < 0 ? fail_errno(error, "make or install %s", path) : 0;
}
