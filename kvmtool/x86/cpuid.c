#include "x86/cpuid.h"

#include <asm/kvm_para.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/util.h"

#define BIT(n) (UINT32_C(1) << (n))

#define LEAF_VENDOR 0x0
#define LEAF_FEATURES 0x1
#define LEAF_CACHES 0x4
#define LEAF_MORE_FEATURES 0x7
#define LEAF_PMU 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_SIZES 0x80000008
#define LEAF_AMD_SVM 0x8000000a
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_PMU 0x80000022

enum { ECX1_MONITOR = 3, ECX1_VMX = 5, ECX1_PDCM = 15, ECX1_TSC_DEADLINE = 24, ECX1_HYPERVISOR = 31 };
enum { EDX1_MCE = 7, EDX1_MCA = 14, EDX1_HTT = 28 };
enum { EBX7_SGX = 2, EBX7_PT = 25, ECX7_SHSTK = 7, ECX7_SGX_LC = 30, EDX7_ARCH_LBR = 19, EDX7_IBT = 20 };
enum { AMD_ECX_SVM = 2, AMD_ECX_PERFCTR = 23 };
enum { LEVEL_THREAD = 1, LEVEL_CORE = 2 };

/*
 * Asynchronous page faults and the PV spinlock's kick are left out, as no ioctl saves one that is pending.
 * So is steal time, which would dirty one more page for each vCPU of each clone.
 */
#define KVM_FEATURES                                                                                         \
	(BIT(KVM_FEATURE_CLOCKSOURCE2) | BIT(KVM_FEATURE_CLOCKSOURCE_STABLE_BIT) | BIT(KVM_FEATURE_PV_EOI) | \
	 BIT(KVM_FEATURE_NOP_IO_DELAY) | BIT(KVM_FEATURE_PV_SEND_IPI))

static void set_bits(uint32_t *word, unsigned int low, unsigned int width, uint32_t value)
{
	uint32_t mask = (BIT(width) - 1) << low;

	*word = (*word & ~mask) | (value << low & mask);
}

static unsigned int bits_to_number(unsigned int cpus)
{
	return cpus > 1 ? 32 - __builtin_clz(cpus - 1) : 0;
}

/* Nested virtualisation, machine checks, the PMU, enclaves and shadow stacks have state that is not saved. */
static void choose_features(struct kvm_cpuid_entry2 *leaf)
{
	switch (leaf->function) {
	case LEAF_FEATURES:
		leaf->ecx &= ~(BIT(ECX1_MONITOR) | BIT(ECX1_VMX) | BIT(ECX1_PDCM));
		leaf->ecx |= BIT(ECX1_TSC_DEADLINE) | BIT(ECX1_HYPERVISOR);
		leaf->edx &= ~(BIT(EDX1_MCE) | BIT(EDX1_MCA));
		break;
	case LEAF_MORE_FEATURES:
		if (leaf->index == 0) {
			leaf->ebx &= ~(BIT(EBX7_SGX) | BIT(EBX7_PT));
			leaf->ecx &= ~(BIT(ECX7_SHSTK) | BIT(ECX7_SGX_LC));
			leaf->edx &= ~(BIT(EDX7_ARCH_LBR) | BIT(EDX7_IBT));
		}
		break;
	case LEAF_AMD_FEATURES:
		leaf->ecx &= ~(BIT(AMD_ECX_SVM) | BIT(AMD_ECX_PERFCTR));
		leaf->edx &= ~(BIT(EDX1_MCE) | BIT(EDX1_MCA));
		break;
	case LEAF_PMU:
	case LEAF_AMD_SVM:
	case LEAF_AMD_PMU:
		leaf->eax = leaf->ebx = leaf->ecx = leaf->edx = 0;
		break;
	case KVM_CPUID_FEATURES:
		leaf->eax &= KVM_FEATURES;
		break;
	default:
		break;
	}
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

static const struct kvm_cpuid_entry2 *find(const struct cpuid_table *table, uint32_t function)
{
	for (uint32_t i = 0; i < table->count; i++)
		if (table->entries[i].function == function)
			return &table->entries[i];
	return NULL;
}

int cpuid_choose(int kvm, unsigned int cpus, struct cpuid_table *table, struct error *error)
{
	struct cpuid_table host = { .count = CPUID_MAX_ENTRIES };

	if (ioctl(kvm, KVM_GET_SUPPORTED_CPUID, &host) < 0)
		return fail_errno(error, "KVM_GET_SUPPORTED_CPUID");
	table->count = 0;
	for (uint32_t i = 0; i < host.count && table->count < CPUID_MAX_ENTRIES; i++) {
		struct kvm_cpuid_entry2 *leaf = &host.entries[i];

		if (leaf->function != LEAF_TOPOLOGY && leaf->function != LEAF_TOPOLOGY_V2) {
			choose_features(leaf);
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
	const struct kvm_cpuid_entry2 *vendor = find(table, LEAF_VENDOR);

	return vendor && (!memcmp(&vendor->ebx, "Auth", 4) || !memcmp(&vendor->ebx, "Hygo", 4));
}

unsigned int cpuid_address_bits(const struct cpuid_table *table)
{
	const struct kvm_cpuid_entry2 *sizes = find(table, LEAF_SIZES);

	return sizes ? sizes->eax & 0xff : 36;
}
