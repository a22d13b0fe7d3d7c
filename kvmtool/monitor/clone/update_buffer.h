/*
 * A file in memory that a source keeps mapped, and uses for one update after another. To copy into it takes a
 * quarter as long as to write a new file, and the guest is paused meanwhile.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

#define UPDATE_BUFFER_SIZE (4 * MIB)

/* It starts zeroed. */
struct update_buffer {
	uint8_t *bytes; /* NULL until it has been made */
	int file;
	int lease; /* the read end of a pipe whose other end goes wherever the last update does; or -1 */
};

/* Does nothing if it has been made, or cannot be. */
void update_buffer_make(struct update_buffer *buffer);

/* Returns the descriptor that the next update's readers must hold, or -1 if the last one's have not finished.
 */
int update_buffer_lease(struct update_buffer *buffer);

void update_buffer_free(struct update_buffer *buffer);
