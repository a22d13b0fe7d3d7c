#include "core/x86/cpuid.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/util.h"

#define BIT(n) (UINT32_C(1) << (n))

enum { ECX1_TSC_DEADLINE = 24, ECX1_HYPERVISOR = 31, EDX1_HTT = 28 };
enum { LEVEL_THREAD = 1, LEVEL_CORE = 2 };

static void set_bits(uint32_t *word, unsigned int low, unsigned int width, uint32_t value)
{
	uint32_t mask = (BIT(width) - 1) << low;

	*word = (*word & ~mask) | (value << low & mask);
}

static unsigned int bits_to_number(unsigned int cpus)
{
	return cpus > 1 ? 32 - __builtin_clz(cpus - 1) : 0;
}

static void choose_topology(struct kvm_cpuid_entry2 *leaf, unsigned int cpus, bool amd)
{
	bool last_level_cache = (leaf->eax >> 5 & 7) >= 3;

	switch (leaf->function) {
	case LEAF_FEATURES:
		set_bits(&leaf->ebx, 16, 8, cpus);
		set_bits(&leaf->edx, EDX1_HTT, 1, cpus > 1);
		break;
	case LEAF_CACHES:
	case LEAF_AMD_CACHES:
		if (leaf->eax && leaf->function == LEAF_CACHES)
			set_bits(&leaf->eax, 26, 6, cpus - 1);
		set_bits(&leaf->eax, 14, 12, last_level_cache ? cpus - 1 : 0);
		break;
	case LEAF_SIZES:
		leaf->ecx = amd ? bits_to_number(cpus) << 12 | (cpus - 1) : 0;
		break;
	case LEAF_AMD_TOPOLOGY:
		leaf->ebx = leaf->ecx = 0;
		break;
	default:
		break;
	}
}

static void add_topology_levels(struct cpuid_table *table, uint32_t function, unsigned int cpus)
{
	const uint32_t levels[][3] = {
		{ 0, 1, LEVEL_THREAD << 8 },
		{ bits_to_number(cpus), cpus, LEVEL_CORE << 8 },
		{ 0, 0, 0 },
	};

	for (uint32_t i = 0; i < ARRAY_SIZE(levels) && table->count < CPUID_MAX_ENTRIES; i++)
		table->entries[table->count++] = (struct kvm_cpuid_entry2){
			.function = function,
			.index = i,
			.flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
			.eax = levels[i][0],
			.ebx = levels[i][1],
			.ecx = levels[i][2] | i,
		};
}

bool cpuid_answers(const struct kvm_cpuid_entry2 *leaf, uint32_t function, uint32_t index)
{
	return leaf->function == function &&
	       (leaf->index == index || !(leaf->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX));
}

struct kvm_cpuid_entry2 *cpuid_find(const struct cpuid_table *table, uint32_t function, uint32_t index)
{
	for (uint32_t i = 0; i < table->count; i++)
		if (cpuid_answers(&table->entries[i], function, index))
			return (struct kvm_cpuid_entry2 *)&table->entries[i];
	return NULL;
}

struct kvm_cpuid_entry2 cpuid_ask(const struct cpuid_table *table, uint32_t function, uint32_t index)
{
	const struct kvm_cpuid_entry2 *leaf = cpuid_find(table, function, index);

	return leaf ? *leaf : (struct kvm_cpuid_entry2){ 0 };
}

int cpuid_of_host(int kvm, unsigned int cpus, struct cpuid_table *table, struct error *error)
{
	struct cpuid_table host = { .count = CPUID_MAX_ENTRIES };

	if (ioctl(kvm, KVM_GET_SUPPORTED_CPUID, &host) < 0)
		return fail_errno(error, "KVM_GET_SUPPORTED_CPUID");
	table->count = 0;
	for (uint32_t i = 0; i < host.count && table->count < CPUID_MAX_ENTRIES; i++) {
		struct kvm_cpuid_entry2 *leaf = &host.entries[i];

		if (leaf->function == LEAF_FEATURES)
			leaf->ecx |= BIT(ECX1_TSC_DEADLINE) | BIT(ECX1_HYPERVISOR);
		if (leaf->function != LEAF_TOPOLOGY && leaf->function != LEAF_TOPOLOGY_V2) {
			choose_topology(leaf, cpus, cpuid_is_amd(&host));
			table->entries[table->count++] = *leaf;
		} else if (leaf->index == 0) {
			add_topology_levels(table, leaf->function, cpus);
		}
	}
	return 0;
}

void cpuid_set_apic_id(struct cpuid_table *table, uint32_t id)
{
	for (struct kvm_cpuid_entry2 *leaf = table->entries; leaf < table->entries + table->count; leaf++) {
		if (leaf->function == LEAF_FEATURES)
			set_bits(&leaf->ebx, 24, 8, id);
		else if (leaf->function == LEAF_TOPOLOGY || leaf->function == LEAF_TOPOLOGY_V2)
			leaf->edx = id;
		else if (leaf->function == LEAF_AMD_TOPOLOGY)
			leaf->eax = leaf->ebx = id;
	}
}

bool cpuid_is_amd(const struct cpuid_table *table)
{
	const struct kvm_cpuid_entry2 *vendor = cpuid_find(table, LEAF_VENDOR, 0);

	return vendor && (!memcmp(&vendor->ebx, "Auth", 4) || !memcmp(&vendor->ebx, "Hygo", 4));
}

unsigned int cpuid_address_bits(const struct cpuid_table *table)
{
	const struct kvm_cpuid_entry2 *sizes = cpuid_find(table, LEAF_SIZES, 0);

	return sizes ? sizes->eax & 0xff : 36;
}
