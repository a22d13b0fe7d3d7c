/* A migration's stream, and its reader. Nothing here needs KVM, and nothing in a stream is trusted. */
#pragma once

#include "protocol/saved_format.h"

enum frame_type {
	FRAME_PLAN = 1,
	FRAME_CONTENTS, /* extents */
	FRAME_MARK,     /* read, and answered, only once all before it has been acted on */
	FRAME_STATE,
	FRAME_GO, /* the source will not run again */
	FRAME_FILLER,
};

struct frame_header {
	uint32_t type, size;
	uint64_t checksum;
};

/* Its bytes follow, unless they are zeroes. */
struct extent {
	uint32_t section, is_blank;
	uint64_t at, size;
};

enum { ANSWER_SIZE = sizeof("lkvm took 0123456789abcdef\n") };

/* Set the first two, zero the rest, and call incoming_begin(). The caller frees `payload`. */
struct incoming {
	struct input input;
	int answers; /* or -1 */

	struct frame_header frame; /* the last that was read */
	uint8_t *payload;
	size_t room;
};

/* RAM and the disks are zeroes to begin with. Disks lie in their file where the layout puts them. */
struct incoming_target {
	const struct layout *layout;
	uint8_t *ram;
	int disk_file;
};

/* Each checksum covers the one before, so no frame can be lost or moved. The first follows the kind. */
uint64_t frame_checksum(uint64_t previous, uint32_t type, const void *payload, size_t size);

/* The line that answers the frame with this checksum. */
void frame_answer(uint64_t checksum, char line[ANSWER_SIZE]);

/* The steps, in order. The first leaves the plan's frame in `payload`, and the second the state's. */
int incoming_begin(struct incoming *stream, enum format_kind kind, struct error *error);
int incoming_receive(struct incoming *stream, const struct incoming_target *target, struct error *error);
int incoming_await_go(struct incoming *stream, struct error *error);
void incoming_answer(const struct incoming *stream);
