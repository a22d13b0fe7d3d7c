/* What init is to run, from the kernel's command line and the image. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct words {
	char **list; /* ended by NULL */
	size_t count;
};

struct command {
	struct words argv;
	char *cwd;
};

/*
 * Collects the words after "--", and returns whether the root was asked to be read-only. Init's own arguments
 * will not do: the kernel puts every bare word that it does not know among them, unmarked.
 */
bool read_kernel_command_line(struct words *argv);

/* Applies the image's environment, and fills in the directory and, unless there are some, the arguments. */
void read_image_command(struct command *command);
