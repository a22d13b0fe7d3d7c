/* The page tables, and two things that a CPU caches and a reset puts back: code and a mapping. */
#include "guest.h"

#define GIB (1UL << 30)
#define PAGE_ALIGNED __attribute__((aligned(4096)))

/* The first GiB is devices and the second RAM, each at its own address. The third has one page. */
#define WINDOW (2 * GIB)

enum { BLOCK = 1, TABLE = 3, PAGE = 3, CACHED = 1 << 2 | 3 << 8, ACCESSED = 1 << 10 };
enum { MAIR_DEVICE_THEN_CACHED = 0xff00, SCTLR_MMU_AND_CACHES = 1 | 1 << 2 | 1 << 12 };
enum { TCR_39_BITS_CACHED = 25 | 1 << 8 | 1 << 10 | 3 << 12 | 1 << 23 };

#define MOV_W0(value) (0x52800000 | (uint32_t)(value) << 5)
#define RET 0xd65f03c0

static uint64_t levels[3][512] PAGE_ALIGNED, frames[4][512] PAGE_ALIGNED;
static uint32_t code[1024] PAGE_ALIGNED;

void memory_prepare(void)
{
	levels[0][0] = BLOCK | ACCESSED;
	levels[0][1] = RAM_ADDRESS | BLOCK | ACCESSED | CACHED;
	levels[0][2] = (uintptr_t)levels[1] | TABLE;
	levels[1][0] = (uintptr_t)levels[2] | TABLE;
}

void memory_start(void)
{
	WRITE(mair_el1, MAIR_DEVICE_THEN_CACHED);
	WRITE(tcr_el1, TCR_39_BITS_CACHED);
	WRITE(ttbr0_el1, levels[0]);
	__asm__ volatile("dsb sy; tlbi vmalle1; dsb sy" : : : "memory");
	WRITE(sctlr_el1, READ(sctlr_el1) | SCTLR_MMU_AND_CACHES);
}

/* Adds to a word in each page of the 4 MiB that lie 16 MiB into RAM, and answers with their sum. */
uint64_t scribble(uint64_t addend)
{
	uint64_t sum = 0;

	for (uint64_t at = 16 << 20; at < 20 << 20; at += 4096)
		sum += *(volatile uint64_t *)(RAM_ADDRESS + at) += addend;
	return sum;
}

uint64_t run_code(uint64_t unused)
{
	return unused + ((uint32_t(*)(void))code)();
}

/* Makes a function that returns `value`, and runs it, so that the caches have it. */
uint64_t set_code(uint64_t value)
{
	code[0] = MOV_W0(value);
	code[1] = RET;
	__asm__ volatile("dc cvau, %0; dsb ish; ic ivau, %0; dsb ish; isb" : : "r"(code) : "memory");
	return run_code(0);
}

uint64_t read_mapping(uint64_t unused)
{
	return unused + *(volatile uint64_t *)WINDOW;
}

/* Maps a frame that holds its own number, and reads it, so that the TLB has it. */
uint64_t set_mapping(uint64_t frame)
{
	frames[frame][0] = frame;
	levels[2][0] = (uintptr_t)frames[frame] | PAGE | ACCESSED | CACHED;
	__asm__ volatile("dsb ish; tlbi vmalle1is; dsb ish; isb" : : : "memory");
	return read_mapping(0);
}
