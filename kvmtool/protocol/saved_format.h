/* What a saved file and a migration's stream have in common. docs/internals/formats.md gives both formats. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define FORMAT_PAGE UINT64_C(4096)
#define FORMAT_MAX_STATE (UINT64_C(64) << 20)

enum { FORMAT_VERSION = 2, FORMAT_DISKS = 8 };

enum format_kind { FORMAT_FILE = 1, FORMAT_STREAM, FORMAT_ANSWERED_STREAM };

struct preamble {
	uint8_t magic[8];
	uint32_t version;
	uint16_t kind;
	uint16_t machine; /* as ELF numbers them; 0 in version 1, which is only for x86-64 */
};

enum section {
	SECTION_PLAN,
	SECTION_STATE,
	SECTION_WORKING_SET,
	SECTION_HOLES,
	SECTION_RAM,
	SECTION_DISK, /* the first of FORMAT_DISKS */
	SECTIONS = SECTION_DISK + FORMAT_DISKS,
};

/* Each section's padding reaches to the next one's start, and at[SECTIONS] is the size of the file. */
struct layout {
	uint64_t size[SECTIONS], at[SECTIONS + 1];
};

/* Something that is read in order. */
struct input {
	int fd;
	const char *label; /* what messages call it */
	int hang_up;       /* reading fails once this socket has closed; or -1 */
};

struct preamble preamble_make(enum format_kind kind);

/* Names the kind of a foreign file, if it is a common one, and refuses a VM of another architecture. */
int preamble_read(const struct input *input, struct preamble *preamble, struct error *error);

/* Fills `at` from `size`. Returns false if a section is too large. */
bool layout_place(struct layout *layout);

/* Returns how many bytes came before the end, or -1. The error's code is ECANCELED for a hang-up. */
int64_t input_read(const struct input *input, void *bytes, size_t size, struct error *error);

/* For a place that reads as zeroes, where it leaves holes. Fails with errno set. */
int write_sparse(int fd, const void *bytes, size_t size, uint64_t at);
