/* The device tree, which tells the guest what board.c has placed where. */
#pragma once

#include "platform/platform.h"

/* What the tree passes on from the loader. */
struct chosen {
	const char *command_line;
	uint64_t initrd_start, initrd_end; /* equal if there is none */
};

/* Writes it at TREE_ADDRESS, and to the file that --dump-dtb names. That copy has zeroes for the seeds. */
int device_tree_write(struct vm *vm, const struct chosen *chosen, const struct boot_image *image,
                      struct error *error);
