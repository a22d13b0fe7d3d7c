#include "devices/share/wire.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

#include "base/util.h"

enum { RLERROR = 7 };

static void note_problem(struct exchange *exchange, int problem)
{
	if (!exchange->problem)
		exchange->problem = problem;
}

int wire_begin(struct exchange *exchange, struct buffers *request, struct buffers *reply)
{
	size_t parts = MIN(reply->count, (size_t)WIRE_DATA_HEADER);

	if (reply->size < WIRE_DATA_HEADER)
		return -1;
	*exchange = (struct exchange){
		.request = request,
		.reply = reply,
		.length = WIRE_HEADER,
		.front = { exchange->front_parts, parts, WIRE_DATA_HEADER },
	};
	memcpy(exchange->front_parts, reply->parts, parts * sizeof(*reply->parts));
	buffers_skip(reply, WIRE_HEADER);
	return 0;
}

uint32_t wire_finish(struct exchange *exchange, uint8_t type, uint16_t tag, int error)
{
	uint32_t length = error ? WIRE_DATA_HEADER : exchange->length;

	exchange->reply = &exchange->front;
	put32(exchange, length);
	put8(exchange, error ? RLERROR : type);
	put16(exchange, tag);
	if (error || exchange->has_count)
		put32(exchange, error ? (uint32_t)error : length - WIRE_DATA_HEADER);
	return length;
}

uint64_t wire_take(struct exchange *exchange, size_t size)
{
	uint64_t value = 0;

	if (buffers_take(exchange->request, &value, size) == size)
		return le64toh(value);
	note_problem(exchange, EPROTO);
	return 0;
}

void take_text(struct exchange *exchange, char *text, size_t room)
{
	size_t length = take16(exchange);

	if (length >= room)
		note_problem(exchange, ENAMETOOLONG);
	else if (buffers_take(exchange->request, text, length) < length)
		note_problem(exchange, EPROTO);
	else if (memchr(text, '\0', length))
		note_problem(exchange, EINVAL);
	text[exchange->problem ? 0 : length] = '\0';
}

void take_step(struct exchange *exchange, char name[NAME_MAX + 1])
{
	take_text(exchange, name, NAME_MAX + 1);
	if (!*name || strchr(name, '/') || !strcmp(name, "."))
		note_problem(exchange, EINVAL);
}

void take_name(struct exchange *exchange, char name[NAME_MAX + 1])
{
	take_step(exchange, name);
	if (!strcmp(name, ".."))
		note_problem(exchange, EINVAL);
}

void put_bytes(struct exchange *exchange, const void *bytes, size_t size)
{
	if (buffers_put(exchange->reply, bytes, size) < size)
		note_problem(exchange, EMSGSIZE);
	exchange->length += size;
}

void wire_put(struct exchange *exchange, uint64_t value, size_t size)
{
	put_bytes(exchange, &(uint64_t){ htole64(value) }, size);
}

void put_text(struct exchange *exchange, const char *text)
{
	put16(exchange, strlen(text));
	put_bytes(exchange, text, strlen(text));
}

void put_qid(struct exchange *exchange, struct qid qid)
{
	put8(exchange, qid.type);
	put32(exchange, qid.version);
	put64(exchange, qid.path);
}

void put_data_header(struct exchange *exchange, uint32_t limit)
{
	put32(exchange, 0);
	exchange->has_count = true;
	buffers_limit(exchange->reply, limit);
}
