/* The CPU state in which the first vCPU meets a kernel. Each changes a state saved from a new vCPU. */
#pragma once

#include <stdint.h>

struct vm;

/* At FLAT_BINARY, with all segments there. */
void entry_real_mode(struct vm *vm);

/* Linux's 32-bit and 64-bit boot protocols. The second has the first 4 GiB mapped one to one. */
void entry_protected_mode(struct vm *vm, uint64_t address);
void entry_long_mode(struct vm *vm, uint64_t address);
