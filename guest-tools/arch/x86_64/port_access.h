/* How an x86 guest reaches the monitor: through I/O ports. The compiler's include path picks this file. */
#pragma once

#include <stdint.h>
#include <sys/io.h>

#include "../../../kvmtool/protocol/fork_port_abi.h"

/* What ENOSYS from `ports_open` means. */
#define PORTS_UNSUPPORTED "the kernel has no ioperm(2); build it with CONFIG_X86_IOPL_IOPERM"

enum { PORT_COUNT = SEED_PORT + sizeof(uint32_t) - CLASSIC_PORT };

static inline int ports_open(void)
{
	return ioperm(CLASSIC_PORT, PORT_COUNT, 1);
}

static inline void ports_close(void)
{
	ioperm(CLASSIC_PORT, PORT_COUNT, 0);
}

static inline int32_t ports_ask(uint32_t what, uint32_t argument)
{
	int32_t answer;

	__asm__ volatile("inl %%dx, %%eax"
	                 : "=a"(answer)
	                 : "a"(what), "c"(argument), "d"(REQUEST_PORT)
	                 : "memory");
	return answer;
}

static inline void ports_read_seed(uint32_t *words, unsigned int count)
{
	insl(SEED_PORT, words, count);
	/* The C library does not tell the compiler that this writes to memory. */
	__asm__ volatile("" : : "r"(words) : "memory");
}

static inline uint8_t ports_read_classic(void)
{
	return inb(CLASSIC_PORT);
}

static inline void ports_write_classic(uint8_t value)
{
	outb(value, CLASSIC_PORT);
}
