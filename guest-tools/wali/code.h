/* Rewrites one function of a module; see rewrite.h. */
#pragma once

#include <stdbool.h>

#include "binary.h"

struct signature {
	int parameters, results;
	bool is_integer;
};

struct function {
	const struct signature *type;
	bool is_setjmp;
};

struct layout {
	struct signature *types;
	struct function *functions;
	/* Also the index of the added function that delivers signals. */
	size_t function_count;
	/* The indices of what is added: the first hook's type, their table, and a global that numbers frames.
	 */
	size_t hook_types, hook_table, frame_counter;
	/* The index of the module's global for C's stack pointer, or -1. */
	int64_t stack_pointer;
};

/* Writes the new body to `out`, which must be empty, and appends its list of branch hints to `hints`. */
void code_rewrite(const struct layout *layout, size_t index, const uint8_t *body, const uint8_t *end,
                  struct bytes *out, struct bytes *hints);
void code_write_deliverer(const struct layout *layout, struct bytes *out);
