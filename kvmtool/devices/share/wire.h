/* The fields of 9P messages. A field that is missing or does not fit is noted, and reads as zero. */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "devices/virtio/queue.h"

/* A header is a size, a type and a tag. An error, and the data of a read, have 32 more bits in front. */
enum { WIRE_HEADER = 7, WIRE_DATA_HEADER = WIRE_HEADER + 4 };

struct qid {
	uint8_t type;
	uint32_t version;
	uint64_t path;
};

struct exchange {
	struct buffers *request, *reply;
	int problem;     /* an errno value, once a field was bad */
	uint32_t length; /* of the reply so far */

	/* The reply's first bytes, which are filled in last. */
	struct buffers front;
	struct iovec front_parts[WIRE_DATA_HEADER];
	bool has_count;
};

/* Fails if there is no room even for an error. */
int wire_begin(struct exchange *exchange, struct buffers *request, struct buffers *reply);

/* Makes the reply one of that type, or an error unless `error` is 0. Returns its size. */
uint32_t wire_finish(struct exchange *exchange, uint8_t type, uint16_t tag, int error);

uint64_t wire_take(struct exchange *exchange, size_t size);
#define take8(exchange) ((uint8_t)wire_take(exchange, 1))
#define take16(exchange) ((uint16_t)wire_take(exchange, 2))
#define take32(exchange) ((uint32_t)wire_take(exchange, 4))
#define take64(exchange) wire_take(exchange, 8)

/* `room` counts the NUL. */
void take_text(struct exchange *exchange, char *text, size_t room);

/* One step of a path: not empty, with no slash, and neither "." nor "..". A step may also be "..". */
void take_name(struct exchange *exchange, char name[NAME_MAX + 1]);
void take_step(struct exchange *exchange, char name[NAME_MAX + 1]);

void put_bytes(struct exchange *exchange, const void *bytes, size_t size);
void wire_put(struct exchange *exchange, uint64_t value, size_t size);
#define put8(exchange, value) wire_put(exchange, value, 1)
#define put16(exchange, value) wire_put(exchange, value, 2)
#define put32(exchange, value) wire_put(exchange, value, 4)
#define put64(exchange, value) wire_put(exchange, value, 8)
void put_text(struct exchange *exchange, const char *text);
void put_qid(struct exchange *exchange, struct qid qid);

/* Starts a reply that is a count and then at most `limit` bytes, which may go straight to `reply`. */
void put_data_header(struct exchange *exchange, uint32_t limit);
