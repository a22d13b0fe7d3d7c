/* From an image to a template. It blocks, so it runs in a process of its own. */
#pragma once

#include <sys/types.h>

#include "family/home.h"
#include "settings.h"

struct family_names {
	char booted[NAME_SIZE], template[NAME_SIZE];
};

/*
 * Boots the image, waits for its server, sends the warm-ups, freezes a template and ends the booted VM, which
 * also ends if this process does. `owner` is for --owner-fd. Returns the template's pid.
 */
pid_t prepare_template(const struct settings *settings, const struct family_names *names, int owner,
                       struct error *error);
