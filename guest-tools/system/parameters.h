/* The kernel's command line. */
#pragma once

#include "settings.h"

/*
 * Init's own arguments will not do for `command`: the kernel puts every bare word that it does not know among
 * them, unmarked.
 */
struct parameters {
	struct words kernel;  /* the words before "--" */
	struct words command; /* and those after it */
};

/* Needs /proc, and finds no words without it. Fails with -1 for lack of memory. */
int parameters_read(struct parameters *parameters);

/* Returns the file's first line without its end, or NULL. The caller frees it. */
char *read_line(const char *path);

/* Returns what follows `prefix` in `text`, or NULL if it starts otherwise. */
char *after_prefix(char *text, const char *prefix);
