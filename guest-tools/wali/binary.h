/* WebAssembly's binary format. The readers check nothing: Wasmtime must have validated the module. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
	TYPE_I32 = 0x7f,
	TYPE_I64 = 0x7e,
	TYPE_FUNCREF = 0x70,
	TYPE_EXNREF = 0x69,
	TYPE_FUNCTION = 0x60,
	TYPE_EMPTY = 0x40
};

enum {
	OP_UNREACHABLE = 0x00,
	OP_BLOCK = 0x02,
	OP_LOOP = 0x03,
	OP_IF = 0x04,
	OP_ELSE = 0x05,
	OP_THROW_REF = 0x0a,
	OP_END = 0x0b,
	OP_BR = 0x0c,
	OP_BR_IF = 0x0d,
	OP_BR_TABLE = 0x0e,
	OP_RETURN = 0x0f,
	OP_CALL = 0x10,
	OP_CALL_INDIRECT = 0x11,
	OP_RETURN_CALL = 0x12,
	OP_RETURN_CALL_INDIRECT = 0x13,
	OP_SELECT = 0x1b,
	OP_TRY_TABLE = 0x1f,
	OP_LOCAL_GET = 0x20,
	OP_LOCAL_SET = 0x21,
	OP_LOCAL_TEE = 0x22,
	OP_GLOBAL_GET = 0x23,
	OP_GLOBAL_SET = 0x24,
	OP_I32_LOAD = 0x28,
	OP_MEMORY_GROW = 0x40,
	OP_I32_CONST = 0x41,
	OP_I64_CONST = 0x42,
	OP_I32_EQ = 0x46,
	OP_I64_ADD = 0x7c,
	OP_I32_WRAP_I64 = 0xa7,
	OP_ATOMIC_NOTIFY = 0xfe000,
	OP_ATOMIC_WAIT32 = 0xfe001,
	OP_ATOMIC_WAIT64 = 0xfe002,
};

/* A clause of try_table. The first two name a tag before their label. */
enum { CATCH, CATCH_REF, CATCH_ALL, CATCH_ALL_REF };

struct bytes {
	uint8_t *data;
	size_t size, capacity;
};

struct instruction {
	const uint8_t *start, *operands, *end;
	unsigned opcode;
	/* How much it grows the operand stack, apart from what a callee's or a block's type adds. */
	int effect;
};

uint64_t read_unsigned(const uint8_t **at);
struct instruction read_instruction(const uint8_t *at);

void put_bytes(struct bytes *out, const void *data, size_t size);
void put_unsigned(struct bytes *out, uint64_t value);
void put_signed(struct bytes *out, int64_t value);
/* A length, and then the bytes. */
void put_sized(struct bytes *out, const void *data, size_t size);
#define PUT(out, ...)                                                                                        \
	put_bytes(out, (const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))
