/* A saved file's header and checksums. Nothing here needs KVM, and nothing in a file is trusted. */
#pragma once

#include "protocol/saved_format.h"

struct file_header {
	struct preamble preamble;
	uint64_t sizes[SECTIONS], checksums[SECTIONS];
	uint8_t reserved[FORMAT_PAGE - sizeof(struct preamble) - (2 * SECTIONS + 1) * sizeof(uint64_t)];
	uint64_t checksum;
};

struct saved_file {
	int fd;
	const char *label;
	struct file_header header;
	struct layout layout;
};

/* Reads the header, whose preamble has been read from `input` already and is in place. */
int saved_file_read_header(struct saved_file *file, const struct input *input, struct error *error);

/* Copies the rest of `input` to the empty `file->fd`, with holes for zeroes. */
int saved_file_spool(const struct saved_file *file, const struct input *input, struct error *error);

/* Checks the file's size, and the sections before `end`. */
int saved_file_verify(const struct saved_file *file, enum section end, struct error *error);

/* Returns a section that comes before RAM, for the caller to free; or NULL. */
void *saved_file_load(const struct saved_file *file, enum section section, struct error *error);

/* Writes the header, once the sections are in place. */
int saved_file_seal(struct saved_file *file, struct error *error);
