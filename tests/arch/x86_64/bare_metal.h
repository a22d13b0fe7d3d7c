/* The PC, for the bare-metal guests that both architectures run. The numbers are spelt out, since they must
 * never change. */
#pragma once

#include <linux/serial_reg.h>
#include <stdint.h>
#include <stdnoreturn.h>

#define ENTRY __attribute__((force_align_arg_pointer)) noreturn
#define LAPIC ((volatile uint32_t *)0xfee00000)
#define IOAPIC ((volatile uint32_t *)0xfec00000)

enum { RAM = 0, BARS = 0xd0000000U, NOTIFY_PORTS = 0xc000 };
enum { CONSOLE = 0x3f8, CONSOLE_PIN = 4, VECTOR = 0x20, CODE_SEGMENT = 0x10, INTERRUPT_GATE = 0x8e00 };
enum { LAPIC_EOI = 0xb0 / 4, LAPIC_SPURIOUS = 0xf0 / 4, LAPIC_ON = 0x1ff, IOWIN = 4, IOREDTBL = 0x10 };
enum { CLASSIC_PORT = 0x1234, REQUEST_PORT = 0x1238, SEED_PORT = 0x123c, UNCLAIMED_PORT = 0x2222 };
enum { DEVICE_VECTOR = 0x30 };

static const uint16_t uarts[] = { CONSOLE, 0x2f8, 0x3e8, 0x2e8 };
static volatile uint32_t device_interrupts;

static inline void out(uint16_t port, uint8_t value)
{
	__asm__ volatile("outb %0, %1" : : "a"(value), "d"(port) : "memory");
}

static inline uint8_t in(uint16_t port)
{
	uint8_t value;

	__asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port));
	return value;
}

static inline int32_t ask(uint16_t port, uint32_t request, uint32_t argument)
{
	__asm__ volatile("inl %1, %0" : "+a"(request) : "d"(port), "c"(argument));
	return (int32_t)request;
}

static inline void out32(uint16_t port, uint32_t value)
{
	__asm__ volatile("outl %0, %1" : : "a"(value), "d"(port) : "memory");
}

/* For a loop that waits for the monitor to write to RAM. */
static inline void relax(void)
{
	__builtin_ia32_pause();
}

__attribute__((interrupt)) static void wake(void *frame)
{
	(void)frame;
	LAPIC[LAPIC_EOI] = 0;
}

__attribute__((interrupt)) static void count_device_interrupt(void *frame)
{
	(void)frame;
	device_interrupts++;
	LAPIC[LAPIC_EOI] = 0;
}

static inline uint64_t gate(void (*handler)(void *))
{
	uint64_t address = (uint64_t)handler;

	return (address & 0xffff) | CODE_SEGMENT << 16 | (uint64_t)INTERRUPT_GATE << 32 | address >> 16 << 48;
}

static inline void load_idt(const volatile void *base, uint16_t limit)
{
	struct __attribute__((packed)) {
		uint16_t limit;
		const volatile void *base;
	} pointer = { limit, base };

	__asm__ volatile("lidt %0" : : "m"(pointer));
}

static inline void enable_input_interrupt(void)
{
	static volatile uint64_t idt[DEVICE_VECTOR + 1][2];

	idt[VECTOR][0] = gate(wake);
	idt[DEVICE_VECTOR][0] = gate(count_device_interrupt);
	load_idt(idt, sizeof(idt) - 1);
	LAPIC[LAPIC_SPURIOUS] = LAPIC_ON;
	IOAPIC[0] = IOREDTBL + 2 * CONSOLE_PIN;
	IOAPIC[IOWIN] = VECTOR;
	out(CONSOLE + UART_IER, UART_IER_RDI);
}

static inline void await_interrupt(void)
{
	__asm__ volatile("sti; hlt; cli");
}

static inline noreturn void halt(void)
{
	for (;;)
		__asm__ volatile("hlt");
}

static inline void reset_machine(void)
{
	out(0x64, 0xfe);
}

static inline void power_off(void)
{
	out(0x600, 5 << 2 | 1 << 5);
}

/* A triple fault */
static inline noreturn void crash(void)
{
	load_idt(0, 0);
	__builtin_trap();
}
