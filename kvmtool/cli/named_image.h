#pragma once

#include <limits.h>

#include "launch/run_flags.h"

enum { NAMED_IMAGE_SIZE = PATH_MAX + sizeof(",cow") };

/*
 * If -i gives a bare name that no file has, puts the image of that name in its place: one that comes with
 * lkvm, such as "python", or one that `lkvm image` keeps. A disk image becomes the first disk, as a cow one.
 * `settings` then points into `path`.
 */
void named_image_resolve(struct run_settings *settings, char path[NAMED_IMAGE_SIZE]);
