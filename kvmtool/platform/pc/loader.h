/* Puts a bzImage, an ELF vmlinux or a flat binary into a new guest. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct vm;

struct boot_image {
	int kernel, initrd; /* regular files; the initrd may be -1 */
	const char *kernel_path, *initrd_path;
	const char *params; /* may be NULL */
	bool no_defaults;
};

/* Fills RAM, and sets the saved state of the vCPUs. */
int loader_load(struct vm *vm, const struct boot_image *image, struct error *error);
