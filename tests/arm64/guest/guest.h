/*
 * A bare-metal guest that sets and shows each piece of a VM's state on request. A line on its console is a
 * vCPU's digit, a command's letter and an argument in hexadecimal. The answer is one number.
 *
 * It takes no exception: interrupts stay masked, and are acknowledged by a command.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "platform/virt/layout.h"

#define READ(name)                                                                                           \
	({                                                                                                   \
		uint64_t value_;                                                                             \
		__asm__ volatile("isb; mrs %0, " #name : "=r"(value_) : : "memory");                         \
		value_;                                                                                      \
	})
#define WRITE(name, value) __asm__ volatile("msr " #name ", %0; isb" : : "r"((uint64_t)(value)) : "memory")

enum { CPUS = 4 };

/* KVM cannot decode every instruction that a compiler might choose for a device's register. */
static inline uint32_t read32(uint64_t address)
{
	uint32_t value;

	__asm__ volatile("ldr %w0, [%1]; dsb sy" : "=r"(value) : "r"(address) : "memory");
	return value;
}

static inline void write32(uint64_t address, uint32_t value)
{
	__asm__ volatile("dsb sy; str %w0, [%1]" : : "r"(value), "r"(address) : "memory");
}

static inline void write64(uint64_t address, uint64_t value)
{
	__asm__ volatile("dsb sy; str %0, [%1]" : : "r"(value), "r"(address) : "memory");
}

static inline unsigned int this_cpu(void)
{
	return READ(mpidr_el1) & 0xf;
}

/* Makes test values from a seed. */
static inline uint64_t mix(uint64_t digest, uint64_t value)
{
	digest = (digest ^ value) * 0x9e3779b97f4a7c15 + 1;
	return digest ^ digest >> 29;
}

static inline uint32_t fold(uint64_t digest, uint64_t value)
{
	return mix(digest, value) >> 32;
}

typedef uint64_t command(uint64_t argument);

/* main.c */
bool input_waits(void);

/* cpu.c */
void cpu_start(void);
command set_system_registers, digest_system_registers, set_vectors, digest_vectors, vector_bytes, set_keys,
	digest_signatures, arm_timer, read_counter, counter_hz, read_features, psci_on, psci_off, psci_is_off,
	psci_call;

/* memory.c */
void memory_prepare(void);
void memory_start(void);
command scribble, set_code, run_code, set_mapping, read_mapping;

/* gic.c */
void gic_prepare(void);
void gic_start(void);
command set_redistributor, digest_redistributor, set_interface, digest_interface, set_distributor,
	digest_distributor, raise_private, raise_shared, take_interrupt, hold_interrupt, end_interrupt;

/* its.c */
command its_start, its_map, its_discard, its_raise;

/* devices.c */
command request, read_vmgenid, read_clock, count_accesses, panic, load_pair, raise_by_device;
