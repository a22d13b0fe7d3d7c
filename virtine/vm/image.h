/* A snapshot's memory: a file in RAM, which every VM maps privately and so shares until it writes. */
#pragma once

#include "vm/space.h"

enum { IMAGE_EXTENTS = 64 };

struct image {
	int fd;
	const uint8_t *bytes;
	struct address_space layout; /* with no memory of its own */
	/* The parts of the file that have data. A write to a hole in it would take two pages, not one. */
	struct extent {
		uint64_t start, end;
	} extents[IMAGE_EXTENTS];
	size_t extent_count;
};

/* image_destroy() may follow a failure, or an image that has only `fd` set to -1. */
int image_create(struct image *image, struct address_space *from, struct error *error);
void image_destroy(struct image *image);

/* Gives `space` the image's contents. It is either the one that the image was made from, or zeroed. */
int image_map(const struct image *image, struct address_space *space, struct error *error);
