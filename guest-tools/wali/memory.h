/* The module's linear memory. Every address that a module gives is turned into a pointer here. */
#pragma once

#include "wasmtime.h"

/* Wasmtime keeps all of this range, so no address of 32 bits leads to anything but the module's memory. */
#define MEMORY_RESERVED (1ULL << 32)
#define MEMORY_GUARD (32ULL << 20)

enum { MEMORY_PAGE = 4096, WASM_PAGE = 65536 };

/* A pointer that the kernel refuses with EFAULT. */
#define MEMORY_OUTSIDE (-(long)MEMORY_PAGE)

void memory_adopt(wasmtime_sharedmemory_t *memory);
uint8_t *memory_base(void);
uint64_t memory_size(void);
/* Returns where the new bytes start, or -1. It needs the lock of mapping.h. */
int64_t memory_grow(uint64_t bytes);

/*
 * A pointer for the kernel, as a system call's argument: 0 for address 0, and MEMORY_OUTSIDE unless all
 * `size` bytes are in the memory. The runtime must not follow it, since the module may have unmapped or
 * protected those pages.
 */
long memory_pointer(uint32_t address, uint64_t size);
/* The kernel finds the string's end, or stops at the guard. */
long memory_string(uint32_t address);

/* These return 0 or -EFAULT. */
int memory_read(void *to, uint32_t address, size_t size);
int memory_write(uint32_t address, const void *from, size_t size);
/* For the handler of SIGSEGV and SIGBUS. It does not return if one of those two caused the fault. */
void memory_recover(void);
