/*
 * A safe point tests the count of held signals. Each loop has one, and so has each function that calls
 * another.
 *
 * longjmp throws an exception. A function that calls setjmp catches it, asks the runtime whether it is the
 * target, and if so starts again with its locals as they are. WebAssembly cannot jump into a block, so in
 * each block around that call, the code before it is wrapped in a new block, a "bypass", which such a second
 * pass leaves at once.
 */
#include "code.h"

#include <stdlib.h>

#include "fail.h"
#include "rewrite.h"

enum { SIGNAL_MEMORY = 1, NAMES_MEMORY = 0x40, UNLIKELY = 0, MAX_BYPASSES = 10000 };

struct bypass {
	const uint8_t *from, *to;
	/* The call of setjmp that it leads to, from 1. */
	int site;
	/* The values that the code leaves on the stack, which locals keep for a second pass. They must be
	 * i32. */
	int values, first_local;
	/* If `to` is an `if`: the condition that leads to the site. Otherwise -1. */
	int condition;
};

/* An open block of the input. */
struct block {
	const uint8_t *opening, *start;
	/* The values on its stack, and those that its parent had just before it. */
	int height, before;
	int condition;
	/* Its depth in the output. */
	int depth;
};

struct rewriter {
	const struct layout *layout;
	struct bytes *out, hints;
	struct block *blocks;
	struct bypass *bypasses;
	int bypass_count, hint_count, saved_values, depth;
	bool makes_calls, reads_stack_pointer, moves_stack_pointer;
	/* Added locals: this frame's number, what HOOK_CATCH returned, and the first of the saved values. */
	unsigned frame, landing, saved;
};

static bool opens_block(unsigned opcode)
{
	return opcode == OP_BLOCK || opcode == OP_LOOP || opcode == OP_IF || opcode == OP_TRY_TABLE;
}

static const struct function *callee(const struct rewriter *r, struct instruction instruction)
{
	return instruction.opcode == OP_CALL ? &r->layout->functions[read_unsigned(&instruction.operands)]
	                                     : NULL;
}

static bool is_on_stack_pointer(const struct rewriter *r, struct instruction instruction, unsigned opcode)
{
	return instruction.opcode == opcode &&
	       (int64_t)read_unsigned(&instruction.operands) == r->layout->stack_pointer;
}

static struct signature block_type(const struct rewriter *r, const uint8_t *at)
{
	if (*at >= TYPE_EMPTY && *at < 0x80)
		return (struct signature){ .results = *at != TYPE_EMPTY };
	return r->layout->types[read_unsigned(&at)];
}

static void add_bypasses(struct rewriter *r, int top, const uint8_t *call, int site)
{
	if (r->bypass_count + top >= MAX_BYPASSES)
		fail(STATUS_CANNOT_RUN, "a function's calls of setjmp are inside more than %d blocks in all",
		     MAX_BYPASSES);
	r->bypasses = resize(r->bypasses, r->bypass_count + top + 1, sizeof(*r->bypasses));
	for (int i = 0; i <= top; i++) {
		const struct block *inner = i < top ? &r->blocks[i + 1] : NULL;
		int values = inner ? inner->before : r->blocks[i].height;

		/* Code that cannot be reached may take values that are not there. */
		values = values < 0 ? 0 : values;
		r->bypasses[r->bypass_count++] =
			(struct bypass){ r->blocks[i].start, inner ? inner->opening : call, site, values,
			                 r->saved_values,    inner ? inner->condition : -1 };
		r->saved_values += values;
	}
}

static void survey(struct rewriter *r, const uint8_t *at)
{
	int top = 0, sites = 0;

	r->blocks[0] = (struct block){ .start = at };
	while (top >= 0) {
		struct instruction next = read_instruction(at);
		const struct function *function = callee(r, next);
		struct block *block = &r->blocks[top];
		struct signature type = { 0 };

		at = next.end;
		r->makes_calls |= next.opcode >= OP_CALL && next.opcode <= OP_RETURN_CALL_INDIRECT;
		r->reads_stack_pointer |= is_on_stack_pointer(r, next, OP_GLOBAL_GET);
		r->moves_stack_pointer |= is_on_stack_pointer(r, next, OP_GLOBAL_SET);
		if (function && function->is_setjmp)
			add_bypasses(r, top, next.start, ++sites);
		if (function)
			type = *function->type;
		else if (next.opcode == OP_CALL_INDIRECT)
			type = r->layout->types[read_unsigned(&next.operands)];
		else if (opens_block(next.opcode))
			type = block_type(r, next.operands);
		if (opens_block(next.opcode))
			r->blocks[++top] = (struct block){ .opening = next.start,
				                           .start = at,
				                           .before = block->height,
				                           .condition = next.opcode == OP_IF ? 1 : -1 };
		block->height += next.effect + type.results - type.parameters;
		if (next.opcode == OP_ELSE)
			*block = (struct block){ .opening = block->opening,
				                 .start = at,
				                 .before = block->before,
				                 .condition = 0 };
		top -= next.opcode == OP_END;
	}
}

static void put_indexed(struct rewriter *r, uint8_t opcode, uint64_t index)
{
	PUT(r->out, opcode);
	put_unsigned(r->out, index);
}

static void put_constant(struct rewriter *r, int32_t value)
{
	PUT(r->out, OP_I32_CONST);
	put_signed(r->out, value);
}

static void put_hook(struct rewriter *r, enum hook hook)
{
	put_constant(r, hook);
	put_indexed(r, OP_CALL_INDIRECT, r->layout->hook_types + hook);
	put_unsigned(r->out, r->layout->hook_table);
}

static void put_safe_point(struct rewriter *r)
{
	PUT(r->out, OP_I32_CONST, 0, OP_I32_LOAD, NAMES_MEMORY, SIGNAL_MEMORY, 0);
	put_unsigned(&r->hints, r->out->size);
	PUT(&r->hints, 1, UNLIKELY);
	r->hint_count++;
	PUT(r->out, OP_IF, TYPE_EMPTY);
	if (r->reads_stack_pointer && !r->moves_stack_pointer)
		put_hook(r, HOOK_DELIVER_IN_LEAF);
	else
		put_indexed(r, OP_CALL, r->layout->function_count);
	PUT(r->out, OP_END);
}

static void put_is_landing_at(struct rewriter *r, int site)
{
	put_indexed(r, OP_LOCAL_GET, r->landing);
	PUT(r->out, OP_I32_WRAP_I64);
	put_constant(r, site);
	PUT(r->out, OP_I32_EQ);
}

/* A later site's bypass holds an earlier one's. */
static void put_bypasses(struct rewriter *r, const uint8_t *at)
{
	for (int i = r->bypass_count - 1; i >= 0; i--) {
		if (r->bypasses[i].from != at)
			continue;
		PUT(r->out, OP_BLOCK, TYPE_EMPTY);
		put_is_landing_at(r, r->bypasses[i].site);
		PUT(r->out, OP_BR_IF, 0);
		r->depth++;
	}
	for (int i = 0; i < r->bypass_count; i++) {
		const struct bypass *bypass = &r->bypasses[i];
		unsigned first = r->saved + bypass->first_local;

		if (bypass->to != at)
			continue;
		for (int value = bypass->values - 1; value >= 0; value--)
			put_indexed(r, OP_LOCAL_SET, first + value);
		PUT(r->out, OP_END);
		r->depth--;
		for (int value = 0; value < bypass->values; value++) {
			bool decides = bypass->condition >= 0 && value == bypass->values - 1;

			if (decides)
				put_constant(r, bypass->condition);
			put_indexed(r, OP_LOCAL_GET, first + value);
			if (decides) {
				put_is_landing_at(r, bypass->site);
				PUT(r->out, OP_SELECT);
			}
		}
	}
}

static void put_setjmp(struct rewriter *r, const struct function *function, int site)
{
	if (function->type->parameters == 1)
		put_constant(r, false);
	put_indexed(r, OP_LOCAL_GET, r->frame);
	put_constant(r, site);
	put_indexed(r, OP_LOCAL_GET, r->landing);
	put_hook(r, HOOK_SETJMP);
	PUT(r->out, OP_I64_CONST, 0);
	put_indexed(r, OP_LOCAL_SET, r->landing);
}

/* The three hooks are in their opcodes' order. */
static void put_wait_or_notify(struct rewriter *r, struct instruction next)
{
	read_unsigned(&next.operands); /* the alignment */
	put_constant(r, (int32_t)read_unsigned(&next.operands));
	put_hook(r, HOOK_NOTIFY + next.opcode - OP_ATOMIC_NOTIFY);
}

static uint64_t copy_number(struct rewriter *r, const uint8_t **at)
{
	const uint8_t *start = *at;
	uint64_t value = read_unsigned(at);

	put_bytes(r->out, start, *at - start);
	return value;
}

/* A label counts the blocks to leave, and there may be more of those now. */
static void put_with_labels(struct rewriter *r, struct instruction next, int top)
{
	const uint8_t *at = next.operands;
	bool is_try = next.opcode == OP_TRY_TABLE;

	PUT(r->out, next.opcode);
	if (is_try)
		copy_number(r, &at);
	if (is_try || next.opcode == OP_BR_TABLE)
		copy_number(r, &at);
	while (at < next.end) {
		if (is_try && copy_number(r, &at) < CATCH_ALL)
			copy_number(r, &at);
		put_unsigned(r->out, r->depth - r->blocks[top - read_unsigned(&at)].depth);
	}
}

/* Copies all but the last `end`. */
static void put_instructions(struct rewriter *r, const uint8_t *at, const uint8_t *last)
{
	int top = 0, sites = 0;

	r->blocks[0].depth = 0;
	while (at < last) {
		struct instruction next = read_instruction(at);
		const struct function *function = callee(r, next);

		put_bypasses(r, at);
		if (function && function->is_setjmp)
			put_setjmp(r, function, ++sites);
		else if ((next.opcode >= OP_BR && next.opcode <= OP_BR_TABLE) || next.opcode == OP_TRY_TABLE)
			put_with_labels(r, next, top);
		else if (next.opcode == OP_MEMORY_GROW)
			put_hook(r, HOOK_GROW);
		else if (next.opcode >= OP_ATOMIC_NOTIFY && next.opcode <= OP_ATOMIC_WAIT64)
			put_wait_or_notify(r, next);
		else
			put_bytes(r->out, at, next.end - at);
		if (opens_block(next.opcode))
			r->blocks[++top].depth = ++r->depth;
		if (next.opcode == OP_LOOP)
			put_safe_point(r);
		if (next.opcode == OP_END)
			r->depth = r->blocks[top--].depth - 1;
		at = next.end;
	}
}

static void put_catching(struct rewriter *r, const uint8_t *at, const uint8_t *last)
{
	put_indexed(r, OP_GLOBAL_GET, r->layout->frame_counter);
	PUT(r->out, OP_I64_CONST, 1, OP_I64_ADD);
	put_indexed(r, OP_LOCAL_TEE, r->frame);
	put_indexed(r, OP_GLOBAL_SET, r->layout->frame_counter);
	PUT(r->out, OP_LOOP, TYPE_EMPTY, OP_BLOCK, TYPE_EXNREF, OP_TRY_TABLE, TYPE_EMPTY, 1, CATCH_ALL_REF,
	    0);
	r->depth = 3;
	put_instructions(r, at, last);
	PUT(r->out, OP_RETURN, OP_END, OP_UNREACHABLE, OP_END);
	put_indexed(r, OP_LOCAL_GET, r->frame);
	put_hook(r, HOOK_CATCH);
	put_indexed(r, OP_LOCAL_TEE, r->landing);
	PUT(r->out, OP_I32_WRAP_I64, OP_BR_IF, 0, OP_THROW_REF, OP_END, OP_UNREACHABLE);
}

void code_rewrite(const struct layout *layout, size_t index, const uint8_t *body, const uint8_t *end,
                  struct bytes *out, struct bytes *hints)
{
	struct rewriter r = { .layout = layout,
		              .out = out,
		              .frame = layout->functions[index].type->parameters };
	uint64_t groups = read_unsigned(&body);
	const uint8_t *code = body;

	for (uint64_t i = 0; i < groups; i++, code++)
		r.frame += read_unsigned(&code);
	r.landing = r.frame + 1;
	r.saved = r.frame + 2;
	/* A block takes at least three bytes. */
	r.blocks = resize(NULL, (end - code) / 3 + 1, sizeof(*r.blocks));
	survey(&r, code);

	put_unsigned(out, groups + (r.bypass_count ? 2 : 0));
	put_bytes(out, body, code - body);
	if (r.bypass_count) {
		PUT(out, 2, TYPE_I64);
		put_unsigned(out, r.saved_values);
		PUT(out, TYPE_I32);
	}
	if (r.makes_calls)
		put_safe_point(&r);
	(r.bypass_count ? put_catching : put_instructions)(&r, code, end - 1);
	PUT(out, OP_END);

	put_unsigned(hints, r.hint_count);
	put_bytes(hints, r.hints.data, r.hints.size);
	free(r.hints.data);
	free(r.blocks);
	free(r.bypasses);
}

void code_write_deliverer(const struct layout *layout, struct bytes *out)
{
	put_unsigned(out, 0);
	put_hook(&(struct rewriter){ .layout = layout, .out = out }, HOOK_DELIVER);
	PUT(out, OP_END);
}
