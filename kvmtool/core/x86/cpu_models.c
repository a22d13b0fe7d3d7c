#include "core/x86/cpu_models.h"

#include <string.h>

#include "base/util.h"
#include "core/arch.h"
#include "core/x86/feature_names.h"

/* What Intel's desktop CPUs have had since Haswell, and enough for 500 GiB of RAM. Older ones have 36. */
enum { PORTABLE_ADDRESS_BITS = 39, PORTABLE_VIRTUAL_BITS = 48 };

enum { XSAVE_LEGACY_SIZE = 576, FIRST_XSAVE_PART = 2 };

/*
 * Each model has the features of those before it. Every one of them keeps its state in registers that a fork
 * saves, or has none. That rules out nested virtualisation, machine checks, the PMU, AMX, APX, CET, FRED, SGX
 * and KVM's asynchronous page faults and spinlock kick. MPX could be saved, but later CPUs lack it. Steal
 * time would dirty one more page for each vCPU of each clone.
 */
static const struct {
	const char *name;
	const char *needed;   /* the level, as the x86-64 psABI defines it */
	const char *usual;    /* what KVM or every CPU of that level also offers */
	const char *on_intel; /* the same, for Intel's alone */
} models[] = {
	[CPU_MODEL_V2] = {
		"x86-64-v2",
		"fpu cx8 cmov mmx fxsr sse sse2 syscall lm cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2",
		"vme de pse tsc msr pae apic sep mtrr pge pat pse36 clflush ht nx rdtscp x2apic hypervisor arat "
		"tsc_deadline_timer tsc_adjust constant_tsc cmp_legacy kvmclock kvmclock_stable kvm_nop_io_delay "
		"kvm_pv_eoi kvm_pv_ipi",
		"",
	},
	[CPU_MODEL_V3] = {
		"x86-64-v3",
		"avx avx2 bmi1 bmi2 f16c fma abm movbe xsave xsave_x87 xsave_sse xsave_avx",
		"aes pclmulqdq fsgsbase smep xsaveopt",
		"pcid invpcid erms",
	},
	[CPU_MODEL_V4] = {
		"x86-64-v4",
		"avx512f avx512bw avx512cd avx512dq avx512vl xsave_opmask xsave_zmm_hi256 xsave_hi16_zmm",
		"adx rdrand rdseed smap clflushopt clwb xsavec xgetbv1 3dnowprefetch",
		"",
	},
	[CPU_MODEL_HOST] = {
		"host",
		"",
		/* Instructions */
		"hle rtm avx512ifma avx512pf avx512er sha_ni avx512vbmi avx512_vbmi2 gfni vaes vpclmulqdq "
		"avx512_vnni avx512_bitalg avx512_vpopcntdq rdpid cldemote movdiri movdir64b avx512_4vnniw "
		"avx512_4fmaps avx512_vp2intersect serialize tsxldtrk avx512_fp16 sha512 sm3 sm4 avx_vnni "
		"avx512_bf16 cmpccxadd avx_ifma avx_vnni_int8 avx_ne_convert avx_vnni_int16 prefetchiti sse4a xop "
		"fma4 tbm mmxext 3dnowext 3dnow clzero wbnoinvd xsaves "
		/* For the kernel */
		"pcid invpcid erms fsrm fzrm fsrs fsrc ss umip pku xsave_pkru la57 pdpe1gb fxsr_opt cr8_legacy "
		"misalignsse osvw topoext xsaveerptr fdp_excptn_only zero_fcs_fds no_nested_data_bp lfence_rdtsc "
		"null_sel_clr_base no_smm_ctl_msr "
		/* For its mitigations */
		"md_clear spec_ctrl intel_stibp flush_l1d arch_capabilities spec_ctrl_ssbd intel_psfd ipred_ctrl "
		"rrsba_ctrl ddpd_u bhi_ctrl mcdt_no amd_ibpb amd_ibrs amd_stibp amd_stibp_always_on amd_ssbd "
		"virt_ssbd amd_ssb_no amd_psfd btc_no amd_ibpb_ret autoibrs verw_clear sbpb ibpb_brtype srso_no "
		"srso_user_kernel_no tsa_sq_no tsa_l1_no",
		"",
	},
};

bool arch_parse_model(const char *name, enum cpu_model *model)
{
	for (*model = 0; *model < ARRAY_SIZE(models); (*model)++)
		if (!strcasecmp(name, models[*model].name))
			return true;
	return false;
}

static int check_needs(enum cpu_model model, const struct cpuid_table *host, struct error *error)
{
	struct feature_set needed = { { 0 } };
	struct feature_list missing;

	for (enum cpu_model level = 0; model != CPU_MODEL_HOST && level <= model; level++)
		feature_set_add(&needed, models[level].needed);
	missing = features_missing(&needed, host);
	if (*missing.text)
		return fail(error, "this host's CPU lacks %s, which %s has; choose a lower --cpu-model",
		            missing.text, models[model].name);
	return 0;
}

/* Of the leaves that have no feature bits, these only describe the CPU. */
static bool is_kept(const struct kvm_cpuid_entry2 *leaf, uint32_t xsave_parts)
{
	static const uint32_t descriptions[] = {
		LEAF_VENDOR, 0x2,        LEAF_CACHES,     LEAF_TOPOLOGY,     LEAF_TOPOLOGY_V2, 0x40000000,
		0x80000000,  0x80000002, 0x80000003,      0x80000004,        0x80000005,       0x80000006,
		0x80000019,  0x8000001a, LEAF_AMD_CACHES, LEAF_AMD_TOPOLOGY,
	};

	for (size_t i = 0; i < ARRAY_SIZE(descriptions); i++)
		if (leaf->function == descriptions[i])
			return true;
	if (leaf->function == LEAF_XSAVE && leaf->index >= FIRST_XSAVE_PART)
		return leaf->index < 32 && xsave_parts >> leaf->index & 1;
	return features_are_in(leaf);
}

static void drop_other_leaves(struct cpuid_table *table)
{
	const uint32_t xsave_parts = cpuid_ask(table, LEAF_XSAVE, 0).eax;
	uint32_t kept = 0, xsave_size = XSAVE_LEGACY_SIZE;
	struct kvm_cpuid_entry2 *xsave;

	for (const struct kvm_cpuid_entry2 *leaf = table->entries; leaf < table->entries + table->count;
	     leaf++) {
		if (!is_kept(leaf, xsave_parts))
			continue;
		if (leaf->function == LEAF_XSAVE && leaf->index >= FIRST_XSAVE_PART)
			xsave_size = MAX(xsave_size, leaf->ebx + leaf->eax);
		table->entries[kept++] = *leaf;
	}
	table->count = kept;
	if ((xsave = cpuid_find(table, LEAF_XSAVE, 0)))
		xsave->ebx = xsave->ecx = xsave_parts ? xsave_size : 0;
}

int cpu_model_apply(enum cpu_model model, struct cpuid_table *table, struct error *error)
{
	struct kvm_cpuid_entry2 *sizes = cpuid_find(table, LEAF_SIZES, 0);
	struct feature_set allowed = { { 0 } };

	if (check_needs(model, table, error) < 0)
		return -1;
	for (enum cpu_model level = 0; level <= model; level++) {
		feature_set_add(&allowed, models[level].needed);
		feature_set_add(&allowed, models[level].usual);
		feature_set_add(&allowed, cpuid_is_amd(table) ? "" : models[level].on_intel);
	}
	features_keep(table, &allowed);
	if (sizes && model != CPU_MODEL_HOST)
		sizes->eax = PORTABLE_VIRTUAL_BITS << 8 | MIN(sizes->eax & 0xff, PORTABLE_ADDRESS_BITS);
	drop_other_leaves(table);
	return 0;
}
