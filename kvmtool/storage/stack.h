/* Layers over an image, seen as one disk: each sector comes from the newest layer that holds it. */
#pragma once

#include "storage/layer.h"

struct stack {
	struct backing image;  /* its fd is -1 to see the layers alone */
	struct layer **layers; /* oldest first */
	size_t count;
	uint64_t size;
	uint64_t start; /* where in the image's file the disk begins */
};

/* Where a copy goes: a function or a layer if one is given, or else a plain image. Zeros become holes. */
struct copy_target {
	int (*take)(void *context, uint64_t at, const void *bytes_or_null, uint64_t size);
	void *context;
	struct layer *layer;
	int fd;
	bool blank; /* it is all zeros so far */
};

int stack_read(const struct stack *stack, struct slice to, uint64_t at);

/*
 * Copies what the stack holds from `*at` on, and advances that: to the end, or until about `budget` bytes
 * have been moved.
 */
int stack_copy(const struct stack *stack, const struct copy_target *target, uint64_t *at, uint64_t budget);
