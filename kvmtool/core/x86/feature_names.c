#include "core/x86/feature_names.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

enum { EAX, EBX, ECX, EDX };

#define LEAF_AMD_FEATURES 0x80000001

/* AMD repeats some of leaf 1's EDX in that leaf, bit for bit. */
#define REPEATED_BY_AMD UINT32_C(0x0183f3ff)

/* The names start at bit 0. */
static const struct word {
	uint32_t function, index;
	unsigned int place;
	const char *names;
} words[] = {
	{ 0x1, 0, ECX,
	  "pni pclmulqdq dtes64 monitor ds_cpl vmx smx est tm2 ssse3 cid sdbg fma cx16 xtpr pdcm - "
	  "pcid dca sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave osxsave avx f16c "
	  "rdrand hypervisor" },
	{ 0x1, 0, EDX,
	  "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 pn clflush - "
	  "dts acpi mmx fxsr sse sse2 ss ht tm ia64 pbe" },
	{ 0x6, 0, EAX, "- - arat" },
	{ 0x7, 0, EBX,
	  "fsgsbase tsc_adjust sgx bmi1 hle avx2 fdp_excptn_only smep bmi2 erms invpcid rtm cqm "
	  "zero_fcs_fds mpx rdt_a avx512f avx512dq rdseed adx smap avx512ifma - clflushopt clwb "
	  "intel_pt avx512pf avx512er avx512cd sha_ni avx512bw avx512vl" },
	{ 0x7, 0, ECX,
	  "- avx512vbmi umip pku ospke waitpkg avx512_vbmi2 shstk gfni vaes vpclmulqdq avx512_vnni "
	  "avx512_bitalg tme avx512_vpopcntdq - la57 - - - - - rdpid - bus_lock_detect cldemote - "
	  "movdiri movdir64b enqcmd sgx_lc" },
	{ 0x7, 0, EDX,
	  "- - avx512_4vnniw avx512_4fmaps fsrm - - - avx512_vp2intersect srbds_ctrl md_clear "
	  "rtm_always_abort - tsx_force_abort serialize hybrid_cpu tsxldtrk - pconfig arch_lbr ibt "
	  "- amx_bf16 avx512_fp16 amx_tile amx_int8 spec_ctrl intel_stibp flush_l1d "
	  "arch_capabilities core_capabilities spec_ctrl_ssbd" },
	{ 0x7, 1, EAX,
	  "sha512 sm3 sm4 - avx_vnni avx512_bf16 - cmpccxadd - - fzrm fsrs fsrc - - - - fred lkgs "
	  "wrmsrns - amx_fp16 - avx_ifma - - lam" },
	{ 0x7, 1, EBX, "" },
	{ 0x7, 1, ECX, "" },
	{ 0x7, 1, EDX,
	  "- - - - avx_vnni_int8 avx_ne_convert - - amx_complex - avx_vnni_int16 - - - prefetchiti "
	  "- - - - avx10" },
	{ 0x7, 2, EDX, "intel_psfd ipred_ctrl rrsba_ctrl ddpd_u bhi_ctrl mcdt_no" },
	{ LEAF_XSAVE, 0, EAX,
	  "xsave_x87 xsave_sse xsave_avx xsave_bndregs xsave_bndcsr xsave_opmask xsave_zmm_hi256 "
	  "xsave_hi16_zmm - xsave_pkru - - - - - - - xsave_tilecfg xsave_tiledata xsave_apx" },
	{ LEAF_XSAVE, 0, EDX, "" },
	{ LEAF_XSAVE, 1, EAX, "xsaveopt xsavec xgetbv1 xsaves xfd" },
	{ LEAF_XSAVE, 1, ECX, "" },
	{ LEAF_XSAVE, 1, EDX, "" },
	{ 0x40000001, 0, EAX,
	  "- kvm_nop_io_delay - kvmclock - - kvm_pv_eoi - - - - kvm_pv_ipi - - - - - - - - - - - - "
	  "kvmclock_stable" },
	{ 0x40000001, 0, EDX, "" },
	{ 0x80000001, 0, ECX,
	  "lahf_lm cmp_legacy svm extapic cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw ibs "
	  "xop skinit wdt - lwp fma4 tce - nodeid_msr - tbm topoext perfctr_core" },
	{ 0x80000001, 0, EDX,
	  "- - - - - - - - - - - syscall - - - - - - - mp nx - mmxext - - fxsr_opt pdpe1gb rdtscp - "
	  "lm 3dnowext 3dnow" },
	{ 0x80000007, 0, EDX, "- - - - - - - - constant_tsc" },
	{ 0x80000008, 0, EBX,
	  "clzero - xsaveerptr - rdpru - - - - wbnoinvd - - amd_ibpb - amd_ibrs amd_stibp - "
	  "amd_stibp_always_on - - - - - - amd_ssbd virt_ssbd amd_ssb_no - amd_psfd btc_no "
	  "amd_ibpb_ret" },
	{ 0x80000021, 0, EAX,
	  "no_nested_data_bp - lfence_rdtsc - - verw_clear null_sel_clr_base - autoibrs no_smm_ctl_msr - - - "
	  "- - - - - - - - - - - - - - sbpb ibpb_brtype srso_no srso_user_kernel_no" },
	{ 0x80000021, 0, ECX, "- tsa_sq_no tsa_l1_no" },
};

static_assert(ARRAY_SIZE(words) == FEATURE_WORDS, "a set has room for each word");

static uint32_t *place_in(struct kvm_cpuid_entry2 *leaf, const struct word *word)
{
	return (uint32_t *[]){ &leaf->eax, &leaf->ebx, &leaf->ecx, &leaf->edx }[word->place];
}

/* Returns the length of the first name, and sets `*rest` to those after it. */
static size_t split(const char *names, const char **rest)
{
	const size_t length = strcspn(names, " ");

	*rest = names + length + strspn(names + length, " ");
	return length;
}

static void add_one(struct feature_set *set, const char *name, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		const char *known = words[i].names, *rest;

		for (unsigned int bit = 0; *known; bit++, known = rest) {
			if (split(known, &rest) == length && !strncmp(known, name, length)) {
				set->words[i] |= UINT32_C(1) << bit;
				return;
			}
		}
	}
	assert(!"every name is known");
}

void feature_set_add(struct feature_set *set, const char *names)
{
	for (const char *rest; *names; names = rest)
		add_one(set, names, split(names, &rest));
}

struct feature_set features_of(const struct cpuid_table *table)
{
	struct feature_set set;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		struct kvm_cpuid_entry2 leaf = cpuid_ask(table, words[i].function, words[i].index);

		set.words[i] = *place_in(&leaf, &words[i]);
	}
	return set;
}

bool features_are_in(const struct kvm_cpuid_entry2 *leaf)
{
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (cpuid_answers(leaf, words[i].function, words[i].index))
			return true;
	return false;
}

void features_keep(struct cpuid_table *table, const struct feature_set *set)
{
	uint32_t repeated = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		const struct word *word = &words[i];
		struct kvm_cpuid_entry2 *leaf = cpuid_find(table, word->function, word->index);
		uint32_t kept = set->words[i];

		if (word->function == LEAF_FEATURES && word->place == EDX)
			repeated = kept & REPEATED_BY_AMD;
		if (word->function == LEAF_AMD_FEATURES && word->place == EDX)
			kept = (kept & ~REPEATED_BY_AMD) | repeated;
		if (leaf)
			*place_in(leaf, word) &= kept;
	}
}

void features_remove(struct cpuid_table *table, const char *names)
{
	struct feature_set set = { { 0 } };

	feature_set_add(&set, names);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		set.words[i] = ~set.words[i];
	features_keep(table, &set);
}

/* Returns false if the list is full. Its end is kept free for a count of the rest. */
static bool append_name(struct feature_list *list, const struct word *word, unsigned int bit)
{
	const size_t used = strlen(list->text), room = sizeof(list->text) - sizeof(" and 4294967295 more");
	const char *known = word->names;
	char name[48];

	for (unsigned int i = 0; i < bit; i++)
		split(known, &known);
	if (*known && *known != '-')
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(known, " "), known);
	else
		snprintf(name, sizeof(name), "CPUID %#x.%u E%cX bit %u", word->function, word->index,
		         'A' + word->place, bit);
	if (used + strlen(", ") + strlen(name) >= room)
		return false;
	stpcpy(stpcpy(list->text + used, used ? ", " : ""), name);
	return true;
}

struct feature_list features_missing(const struct feature_set *set, const struct cpuid_table *table)
{
	const struct feature_set present = features_of(table);
	struct feature_list list = { "" };
	unsigned int untold = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		for (uint32_t bits = set->words[i] & ~present.words[i]; bits; bits &= bits - 1)
			untold += !append_name(&list, &words[i], __builtin_ctz(bits));
	if (untold)
		sprintf(strchr(list.text, '\0'), " and %u more", untold);
	return list;
}
