#include "binary.h"

#include <stdbool.h>
#include <string.h>

#include "fail.h"

enum { MISC = 0xfc000, VECTOR = 0xfd000, ATOMIC = 0xfe000, OP_SELECT_TYPED = 0x1c };

/* Operands are some LEB128 numbers and then some plain bytes. The first row that has an opcode counts. */
static const struct encoding {
	unsigned first, last;
	int8_t effect, numbers, bytes;
} encodings[] = {
	/* clang-format off */
	/* Control */
	{ 0x02, 0x03, 0, 1, 0 }, { 0x04, 0x04, -1, 1, 0 }, { 0x08, 0x08, 0, 1, 0 }, { 0x0c, 0x0c, 0, 1, 0 },
	{ 0x0d, 0x0d, -1, 1, 0 }, { 0x10, 0x10, 0, 1, 0 }, { 0x11, 0x11, -1, 2, 0 }, { 0x12, 0x12, 0, 1, 0 },
	{ 0x13, 0x13, -1, 2, 0 }, { 0x1a, 0x1a, -1, 0, 0 }, { 0x1b, 0x1c, -2, 0, 0 }, { 0x1f, 0x1f, 0, 1, 0 },
	/* Variables, tables and memory */
	{ 0x20, 0x20, 1, 1, 0 }, { 0x21, 0x21, -1, 1, 0 }, { 0x22, 0x22, 0, 1, 0 }, { 0x23, 0x23, 1, 1, 0 },
	{ 0x24, 0x24, -1, 1, 0 }, { 0x25, 0x25, 0, 1, 0 }, { 0x26, 0x26, -2, 1, 0 }, { 0x28, 0x35, 0, 2, 0 },
	{ 0x36, 0x3e, -2, 2, 0 }, { 0x3f, 0x3f, 1, 1, 0 }, { 0x40, 0x40, 0, 1, 0 },
	/* Constants, and operators of two values */
	{ 0x41, 0x42, 1, 1, 0 }, { 0x43, 0x43, 1, 0, 4 }, { 0x44, 0x44, 1, 0, 8 }, { 0xd0, 0xd0, 1, 1, 0 },
	{ 0xd2, 0xd2, 1, 1, 0 }, { 0x46, 0x4f, -1, 0, 0 }, { 0x51, 0x66, -1, 0, 0 }, { 0x6a, 0x78, -1, 0, 0 },
	{ 0x7c, 0x8a, -1, 0, 0 }, { 0x92, 0x98, -1, 0, 0 }, { 0xa0, 0xa6, -1, 0, 0 },
	/* Bulk memory and tables */
	{ MISC + 9, MISC + 9, 0, 1, 0 }, { MISC + 11, MISC + 11, -3, 1, 0 }, { MISC + 13, MISC + 13, 0, 1, 0 },
	{ MISC + 8, MISC + 14, -3, 2, 0 }, { MISC + 15, MISC + 15, -1, 1, 0 }, { MISC + 16, MISC + 16, 1, 1, 0 },
	{ MISC + 17, MISC + 17, -3, 1, 0 },
	/* Atomics */
	{ ATOMIC + 3, ATOMIC + 3, 0, 0, 1 }, { ATOMIC + 16, ATOMIC + 22, 0, 2, 0 }, { ATOMIC + 1, ATOMIC + 29, -2, 2, 0 },
	{ ATOMIC, ATOMIC + 71, -1, 2, 0 }, { ATOMIC + 72, ATOMIC + 78, -2, 2, 0 },
	/* Vectors: those with operands, and the splats */
	{ VECTOR, VECTOR + 10, 0, 2, 0 }, { VECTOR + 11, VECTOR + 11, -2, 2, 0 }, { VECTOR + 12, VECTOR + 12, 1, 0, 16 },
	{ VECTOR + 13, VECTOR + 13, -1, 0, 16 }, { VECTOR + 15, VECTOR + 20, 0, 0, 0 }, { VECTOR + 21, VECTOR + 34, -1, 0, 1 },
	{ VECTOR + 84, VECTOR + 87, -1, 2, 1 }, { VECTOR + 88, VECTOR + 91, -2, 2, 1 }, { VECTOR + 92, VECTOR + 93, 0, 2, 0 },
	/* Vectors: relaxed operators of one value, and all of three. The rest take two, but see below. */
	{ VECTOR + 257, VECTOR + 260, 0, 0, 0 }, { VECTOR + 82, VECTOR + 82, -2, 0, 0 }, { VECTOR + 261, VECTOR + 268, -2, 0, 0 },
	{ VECTOR + 275, VECTOR + 275, -2, 0, 0 }, { VECTOR, VECTOR + 274, -1, 0, 0 },
	/* All else has no operand, and leaves as many values as it takes. */
	{ 0, ~0U, 0, 0, 0 },
	/* clang-format on */
};

/* These take one value, though the rows above say two. */
static const uint8_t unary_vector_opcodes[] = { 21,  22,  24,  25,  27,  29,  31,  33,  77,  83,  94,  95,
	                                        96,  97,  98,  99,  100, 103, 104, 105, 106, 116, 117, 122,
	                                        124, 125, 126, 127, 128, 129, 131, 132, 135, 136, 137, 138,
	                                        148, 160, 161, 163, 164, 167, 168, 169, 170, 192, 193, 195,
	                                        196, 199, 200, 201, 202, 224, 225, 227, 236, 237, 239, 248,
	                                        249, 250, 251, 252, 253, 254, 255 };

uint64_t read_unsigned(const uint8_t **at)
{
	uint64_t value = 0;

	for (unsigned shift = 0;; shift += 7) {
		uint8_t byte = *(*at)++;

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (!(byte & 0x80))
			return value;
	}
}

struct instruction read_instruction(const uint8_t *at)
{
	struct instruction instruction = { .start = at };
	const struct encoding *encoding = encodings;
	unsigned opcode = *at++;

	if (opcode >= MISC >> 12)
		opcode = opcode << 12 | read_unsigned(&at);
	while (opcode < encoding->first || opcode > encoding->last)
		encoding++;
	instruction.opcode = opcode;
	instruction.effect = (int)encoding->effect;
	if (opcode - VECTOR <= UINT8_MAX &&
	    memchr(unary_vector_opcodes, opcode & UINT8_MAX, sizeof(unary_vector_opcodes)))
		instruction.effect = 0;
	instruction.operands = at;
	for (int i = 0; i < encoding->numbers; i++)
		read_unsigned(&at);
	if (opcode == OP_BR_TABLE || opcode == OP_SELECT_TYPED || opcode == OP_TRY_TABLE) {
		for (uint64_t left = read_unsigned(&at) + (opcode == OP_BR_TABLE); left; left--) {
			if (opcode == OP_TRY_TABLE && *at++ < CATCH_ALL)
				read_unsigned(&at);
			read_unsigned(&at);
		}
	}
	instruction.end = at + encoding->bytes;
	return instruction;
}

void put_bytes(struct bytes *out, const void *data, size_t size)
{
	if (!size)
		return;
	if (out->size + size > out->capacity) {
		out->capacity = 2 * (out->size + size);
		out->data = resize(out->data, out->capacity, 1);
	}
	memcpy(out->data + out->size, data, size);
	out->size += size;
}

void put_unsigned(struct bytes *out, uint64_t value)
{
	for (; value > 0x7f; value >>= 7)
		PUT(out, value | 0x80);
	PUT(out, value);
}

void put_signed(struct bytes *out, int64_t value)
{
	for (; value > 0x3f || value < -0x40; value >>= 7)
		PUT(out, value | 0x80);
	PUT(out, value & 0x7f);
}

void put_sized(struct bytes *out, const void *data, size_t size)
{
	put_unsigned(out, size);
	put_bytes(out, data, size);
}
