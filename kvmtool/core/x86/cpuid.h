/* Tables of what the CPUID instruction answers. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define LEAF_VENDOR 0x0
#define LEAF_FEATURES 0x1
#define LEAF_CACHES 0x4
#define LEAF_TOPOLOGY 0xb
#define LEAF_XSAVE 0xd
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_SIZES 0x80000008
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e

enum { CPUID_MAX_ENTRIES = 256 };

/* Each has the features of those before it. See core/x86/cpu_models.h. */
enum cpu_model { CPU_MODEL_V2, CPU_MODEL_V3, CPU_MODEL_V4, CPU_MODEL_HOST };

/* Laid out as struct kvm_cpuid2. */
struct cpuid_table {
	uint32_t count, padding;
	struct kvm_cpuid_entry2 entries[CPUID_MAX_ENTRIES];
};

/* All that KVM offers here, as one package of single-threaded cores. */
int cpuid_of_host(int kvm, unsigned int cpus, struct cpuid_table *table, struct error *error);

/* KVM takes the first leaf that answers. For one that is absent, these give NULL and zeroes. */
bool cpuid_answers(const struct kvm_cpuid_entry2 *leaf, uint32_t function, uint32_t index);
struct kvm_cpuid_entry2 *cpuid_find(const struct cpuid_table *table, uint32_t function, uint32_t index);
struct kvm_cpuid_entry2 cpuid_ask(const struct cpuid_table *table, uint32_t function, uint32_t index);

/* Makes the table that of the vCPU with this APIC ID. */
void cpuid_set_apic_id(struct cpuid_table *table, uint32_t id);

bool cpuid_is_amd(const struct cpuid_table *table);
unsigned int cpuid_address_bits(const struct cpuid_table *table);
