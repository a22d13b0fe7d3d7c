/*
 * Fields laid end to end, little-endian and unpadded. One function both saves and loads a thing, so the two
 * cannot drift apart. The first failure sticks, and loads give zeroes after it, so callers check once.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/*
 * A zeroed one saves, into `bytes` that the caller frees. To load, set `loading`, `version`, `bytes` and
 * `size`.
 */
struct archive {
	bool loading;
	uint32_t version; /* of the format that is being loaded */
	uint8_t *bytes;
	size_t size, at;
	bool failed;
	struct error error;

	/* Only for archive_descriptor(): the descriptors that travel beside the bytes. */
	int *fds;
	size_t fd_room, fds_used;
};

void archive_bytes(struct archive *archive, void *field, size_t size);

/* For an integer, an array of them, or a struct whose layout the kernel or a specification fixes. */
#define archive_field(archive, field) archive_bytes(archive, &(field), sizeof(field))

void archive_bool(struct archive *archive, bool *field);

/* A 32-bit length and the text, which must fit `size` bytes with its terminator. */
void archive_text(struct archive *archive, char *field, size_t size);

/* For an archive that goes to another process. A save lists the descriptor, and a load takes it over. */
void archive_descriptor(struct archive *archive, int *fd);

void archive_fail(struct archive *archive, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fails, naming `what` as impossible, unless `holds`. Returns whether the archive is still good. */
bool archive_expect(struct archive *archive, bool holds, const char *what);
