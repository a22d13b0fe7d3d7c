/*
 * A bare-metal guest that plays the scenario that its command line begins with. A scenario sets up some
 * state, says "ready", and answers each byte on its console with a line of NAME=HEX words.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "platform/pc/layout.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define BIT(n) (UINT64_C(1) << (n))

struct scenario {
	const char *name;
	void (*play)(void);
};

#define SCENARIO(name)                                                                                       \
	static void play_##name(void);                                                                       \
	__attribute__((used, section("scenarios"))) static const struct scenario name##_entry = {            \
		#name, play_##name                                                                           \
	};                                                                                                   \
	static void play_##name(void)

/* console.c */
void say(const char *text);
void report(const char *name, uint64_t value);
void report_nth(const char *name, uint64_t index, uint64_t value);
bool question_is_waiting(void);
void take_question(void);
void await_question(void);
_Noreturn void answer_with(void (*answer)(void));

/* scramble.c: the answer to '!' */
_Noreturn void scramble(void);

/* tables.c */
enum {
	KERNEL_CODE = 0x10,
	KERNEL_DATA = 0x18,
	USER_CODE = 0x23,
	USER_DATA = 0x2b,
	TASK = 0x30,
	LOCAL = 0x40
};
enum { VECTOR_NMI = 2, VECTOR_PROTECTION = 13, VECTOR_A = 0x50, VECTOR_B = 0x60 };

struct __attribute__((packed)) table_pointer {
	uint16_t limit;
	uint64_t base;
};

extern volatile uint64_t interrupts_taken[256];
extern void (*nmi_handler)(void);
void build_tables(void);
void load_tables(void);
void load_task_and_local_table(void);
_Noreturn void enter_user_mode(void (*function)(void));

/* apic.c */
enum { APIC_ID = 0x20, APIC_TPR = 0x80, APIC_EOI = 0xb0, APIC_LDR = 0xd0, APIC_SPURIOUS = 0xf0 };
enum { APIC_ISR = 0x100, APIC_IRR = 0x200, APIC_ICR = 0x300, APIC_TIMER = 0x320, APIC_ERROR = 0x370 };
enum { APIC_INITIAL_COUNT = 0x380, APIC_CURRENT_COUNT = 0x390, APIC_DIVIDE = 0x3e0 };
enum { IPI_NMI = 0x400, IPI_INIT = 0x4500, IPI_STARTUP = 0x600, CPUS_MAX = 32 };

void apic_enable(bool x2apic);
uint32_t apic_read(unsigned int offset);
void apic_write(unsigned int offset, uint32_t value);
void apic_send(uint32_t cpu, uint32_t message);
void ioapic_route(unsigned int pin, unsigned int vector);
void take_pending_interrupts(void);
void send_startup(uint32_t cpu, void (*function)(uint32_t cpu));

static inline uint8_t in8(uint16_t port)
{
	uint8_t value;

	__asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port) : "memory");
	return value;
}

static inline void out8(uint16_t port, uint8_t value)
{
	__asm__ volatile("outb %0, %1" : : "a"(value), "d"(port) : "memory");
}

static inline uint64_t read_msr(uint32_t index)
{
	uint32_t low, high;

	__asm__ volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(index) : "memory");
	return (uint64_t)high << 32 | low;
}

static inline void write_msr(uint32_t index, uint64_t value)
{
	__asm__ volatile("wrmsr" : : "c"(index), "a"((uint32_t)value), "d"(value >> 32) : "memory");
}

static inline uint64_t read_tsc(void)
{
	__asm__ volatile("lfence" ::: "memory");
	return __builtin_ia32_rdtsc();
}

#define GET(reg)                                                                                             \
	({                                                                                                   \
		uint64_t value_;                                                                             \
		__asm__ volatile("mov %%" #reg ", %0" : "=r"(value_));                                       \
		value_;                                                                                      \
	})
#define SET(reg, value) __asm__ volatile("mov %0, %%" #reg : : "r"((uint64_t)(value)) : "memory")
