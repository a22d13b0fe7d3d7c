#include "memory.h"

#include <errno.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <string.h>

static wasmtime_sharedmemory_t *memory;
static uint8_t *base;
/* All growth comes through here. To ask Wasmtime would take a lock that a fork cannot wait for. */
static _Atomic uint64_t known_size;
static __thread sigjmp_buf *volatile copying;

void memory_adopt(wasmtime_sharedmemory_t *adopted)
{
	memory = adopted;
	base = wasmtime_sharedmemory_data(memory);
	known_size = wasmtime_sharedmemory_data_size(memory);
}

uint8_t *memory_base(void)
{
	return base;
}

uint64_t memory_size(void)
{
	return known_size;
}

int64_t memory_grow(uint64_t bytes)
{
	uint64_t pages;
	wasmtime_error_t *error =
		wasmtime_sharedmemory_grow(memory, (bytes + WASM_PAGE - 1) / WASM_PAGE, &pages);

	known_size = wasmtime_sharedmemory_data_size(memory);
	if (!error)
		return pages * WASM_PAGE;
	wasmtime_error_delete(error);
	return -1;
}

long memory_pointer(uint32_t address, uint64_t size)
{
	uint64_t end = address + size;

	if (!address)
		return 0;
	if (size && (size > MEMORY_RESERVED || end > known_size))
		return MEMORY_OUTSIDE;
	return (long)(base + address);
}

long memory_string(uint32_t address)
{
	return memory_pointer(address, 1);
}

static int copy(long checked, void *to, const void *from, size_t size)
{
	sigjmp_buf recovery;

	if (!size)
		return 0;
	if (!checked || checked == MEMORY_OUTSIDE || sigsetjmp(recovery, false)) {
		copying = NULL;
		return -EFAULT;
	}
	copying = &recovery;
	atomic_signal_fence(memory_order_seq_cst);
	memcpy(to, from, size);
	atomic_signal_fence(memory_order_seq_cst);
	copying = NULL;
	return 0;
}

int memory_read(void *to, uint32_t address, size_t size)
{
	return copy(memory_pointer(address, size), to, base + address, size);
}

int memory_write(uint32_t address, const void *from, size_t size)
{
	return copy(memory_pointer(address, size), base + address, from, size);
}

void memory_recover(void)
{
	if (copying)
		siglongjmp(*copying, 1);
}
