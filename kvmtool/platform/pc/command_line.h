/* The kernel command line: what this machine needs, then the user's text. */
#pragma once

#include <stddef.h>

#include "platform/platform.h"

enum { COMMAND_LINE_MAX = 2047 };

/* Writes at most `limit` bytes and a terminator. Refuses words with which Linux cannot run here. */
int command_line_make(struct machine *machine, const struct boot_image *image, char *line, size_t limit,
                      struct error *error);
