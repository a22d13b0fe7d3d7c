/* The loader of virtines. An input is a choice of memory, one argument, and the executable. */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/util.h"
#include "fuzz.h"
#include "linux/loader.h"

void fuzz_one(struct feed *input)
{
	const struct rules rules = { .memory = (1 + input8(input) % 8) * MIB, .directory = "/" };
	const struct feed piece = input_piece(input);
	const char *argument = memcpy(calloc(1, piece.size + 1), piece.bytes, piece.size);
	const char *const texts[] = { argument, argument, argument, NULL };
	struct process process = { .rules = &rules };
	const struct registers *registers;
	struct virtine_result result;
	const uint64_t *stack;

	result_clear(&result);
	require(process_begin(&process, NULL, 0, NULL, &result, &(struct error){ 0 }) == 0);
	loader_load(&process, fuzz_file(*input), texts, texts + 1);
	require(!result.error == !*result.message && !result.error == !process.call.has_ended);
	if (!result.error) {
		registers = process_registers(&process);
		stack = space_read(&process.space, registers->rsp, 4 * sizeof(*stack));
		require(registers->rip < process.space.end &&
		        space_protection(&process.space, registers->rip) & PROT_EXEC);
		require(registers->rsp % 16 == 0 && stack && stack[0] == 3);
		require(!strcmp(space_string(&process.space, stack[3], piece.size + 1), argument));
	}
	process_destroy(&process);
}
