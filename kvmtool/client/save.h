/* The client's side of a save. */
#pragma once

#include "client/control.h"

/* Has the VM write itself to `fd`, an empty file that messages call `path`. The caller syncs it. */
int save_to_file(const struct client *client, int fd, const char *path, struct error *error);
