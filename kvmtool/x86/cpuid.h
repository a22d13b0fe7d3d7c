/* The CPU that a guest sees: the host's, as one package of single-threaded cores, less what cannot be cloned.
 */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { CPUID_MAX_ENTRIES = 256 };

/* Laid out as struct kvm_cpuid2. */
struct cpuid_table {
	uint32_t count, padding;
	struct kvm_cpuid_entry2 entries[CPUID_MAX_ENTRIES];
};

int cpuid_choose(int kvm, unsigned int cpus, struct cpuid_table *table, struct error *error);

/* Makes the table that of the vCPU with this APIC ID. */
void cpuid_set_apic_id(struct cpuid_table *table, uint32_t id);

bool cpuid_is_amd(const struct cpuid_table *table);
unsigned int cpuid_address_bits(const struct cpuid_table *table);
