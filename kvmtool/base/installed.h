/* What comes with lkvm lies beside its real path, in the build folder and in an installation alike. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* `name` is such as "lkvm-image" or "guest/bzImage". Fails, with the code ENOENT, if it is not there. */
int installed_path(const char *name, char path[PATH_MAX], struct error *error);
