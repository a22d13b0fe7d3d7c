/*
 * The arm64 machine, for the bare-metal guests that both architectures run. What x86 calls a port is an
 * address here. The numbers are spelt out, since they must never change.
 */
#pragma once

#include <linux/serial_reg.h>
#include <stdint.h>
#include <stdnoreturn.h>

#define ENTRY __attribute__((used)) noreturn
#define DISTRIBUTOR ((volatile uint32_t *)0x8000000)
#define REDISTRIBUTOR ((volatile uint32_t *)0x80a0000)
#define SET_REGISTER(name, value)                                                                            \
	__asm__ volatile("msr " #name ", %0; isb" : : "r"((uint64_t)(value)) : "memory")

enum { RAM = 0x40000000, BARS = 0x10000000, NOTIFY_PORTS = 0x3eff1000, CONSOLE = 0x9000000 };
enum {
	CLASSIC_PORT = 0x9010234,
	REQUEST_PORT = 0x9010238,
	SEED_PORT = 0x901023c,
	UNCLAIMED_PORT = 0x9ff0000
};
enum {
	GICD_CTLR,
	GICD_IGROUPR1 = 0x84 / 4,
	GICD_ISENABLER1 = 0x104 / 4,
	GICD_ICFGR2 = 0xc08 / 4,
	GICR_WAKER = 0x14 / 4
};
enum { GROUP_1_AND_ROUTING_ON = 0x12, EDGE = 2, SPURIOUS = 1023 };
enum { PSCI_SYSTEM_OFF = 0x84000008U, PSCI_SYSTEM_RESET = 0x84000009U };

static const uintptr_t uarts[] = { CONSOLE, CONSOLE + 0x1000, CONSOLE + 0x2000, CONSOLE + 0x3000 };

/* Nothing sets the ITS up, so no device interrupts. */
enum { device_interrupts };

/* The loader gives no stack. The linker makes `guest_entry` the guest's own first function. */
__asm__(".pushsection .bss; .balign 16; .space 0x4000; stack_top:; .popsection;"
        ".pushsection .text; .global boot; boot: adr x0, stack_top; mov sp, x0; bl enable_caches; b guest_entry;"
        ".popsection");

/* The monitor reads RAM through the caches, and they need the MMU. It maps a GiB of devices, and then RAM. */
__attribute__((used)) static void enable_caches(void)
{
	enum { BLOCK = 0x401, CACHED = 0x304, GIB = 1 << 30, MMU_AND_CACHES = 0x30d01805 };
	static const _Alignas(4096)
		uint64_t table[] = { BLOCK, 1UL * GIB | CACHED | BLOCK, 2UL * GIB | CACHED | BLOCK,
		                     3UL * GIB | CACHED | BLOCK };

	SET_REGISTER(mair_el1, 0xff00);
	SET_REGISTER(tcr_el1, 1 << 23 | 0x3500 | 32); /* 32-bit addresses, from TTBR0 alone */
	SET_REGISTER(ttbr0_el1, table);
	SET_REGISTER(sctlr_el1, MMU_AND_CACHES);
}

static inline void out(uintptr_t port, uint8_t value)
{
	__asm__ volatile("strb %w0, [%1]" : : "r"(value), "r"(port) : "memory");
}

static inline void out32(uintptr_t port, uint32_t value)
{
	__asm__ volatile("dsb sy; str %w0, [%1]" : : "r"(value), "r"(port) : "memory");
}

static inline uint8_t in(uintptr_t port)
{
	uint8_t value;

	__asm__ volatile("ldrb %w0, [%1]" : "=r"(value) : "r"(port));
	return value;
}

static inline int32_t ask(uintptr_t port, uint32_t request, uint32_t argument)
{
	register uint32_t w0 __asm__("w0") = request;
	register uint32_t w1 __asm__("w1") = argument;

	__asm__ volatile("ldr %w0, [%2]" : "+r"(w0) : "r"(w1), "r"(port) : "memory");
	return (int32_t)w0;
}

/* For a loop that waits for the monitor to write to RAM. Later reads see what it wrote before. */
static inline void relax(void)
{
	__asm__ volatile("dmb sy" : : : "memory");
}

/* The console has the first shared interrupt. */
static inline void enable_input_interrupt(void)
{
	REDISTRIBUTOR[GICR_WAKER] = 0;
	DISTRIBUTOR[GICD_IGROUPR1] = 1;
	DISTRIBUTOR[GICD_ICFGR2] = EDGE;
	DISTRIBUTOR[GICD_ISENABLER1] = 1;
	DISTRIBUTOR[GICD_CTLR] = GROUP_1_AND_ROUTING_ON;
	SET_REGISTER(icc_sre_el1, 1);
	SET_REGISTER(icc_pmr_el1, 0xff);
	SET_REGISTER(icc_igrpen1_el1, 1);
	out(CONSOLE + UART_IER, UART_IER_RDI);
}

/* An interrupt ends the wait although the CPU has them masked, so no handler is needed. */
static inline void await_interrupt(void)
{
	uint64_t id;

	__asm__ volatile("wfi; mrs %0, icc_iar1_el1" : "=r"(id));
	if (id != SPURIOUS)
		SET_REGISTER(icc_eoir1_el1, id);
}

static inline noreturn void halt(void)
{
	SET_REGISTER(icc_igrpen1_el1, 0);
	for (;;)
		__asm__ volatile("wfi");
}

static inline void call_psci(uint32_t function)
{
	register uint64_t x0 __asm__("x0") = function;

	__asm__ volatile("hvc 0" : "+r"(x0) : : "x1", "x2", "x3", "memory");
}

static inline void reset_machine(void)
{
	call_psci(PSCI_SYSTEM_RESET);
}

static inline void power_off(void)
{
	call_psci(PSCI_SYSTEM_OFF);
}

/* KVM cannot tell the monitor what this instruction wants of a device. */
static inline noreturn void crash(void)
{
	__asm__ volatile("ldp x0, x1, [%0]" : : "r"((uintptr_t)CONSOLE) : "x0", "x1");
	halt();
}
