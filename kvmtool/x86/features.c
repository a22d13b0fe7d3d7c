#include "x86/features.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define REMEDY "restore it on a host like the one that saved it"

enum { LEAF_VENDOR = 0, LEAF_XSAVE = 0xd, FIRST_XSAVE_PART = 2 };
enum { EAX, EBX, ECX, EDX };

/* The words of CPUID in which each bit promises something. The names start at bit 0, and are mostly Linux's.
 */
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
	{ 0x7, 1, ECX, "" },
	{ 0x7, 1, EDX,
	  "- - - - avx_vnni_int8 avx_ne_convert - - amx_complex - avx_vnni_int16 - - - prefetchiti "
	  "- - - - avx10" },
	{ 0x7, 2, EDX, "intel_psfd ipred_ctrl rrsba_ctrl ddpd_u bhi_ctrl mcdt_no" },
	{ LEAF_XSAVE, 0, EAX, "" },
	{ LEAF_XSAVE, 0, EDX, "" },
	{ LEAF_XSAVE, 1, EAX, "xsaveopt xsavec xgetbv1 xsaves xfd" },
	{ LEAF_XSAVE, 1, ECX, "" },
	{ LEAF_XSAVE, 1, EDX, "" },
	{ 0x40000001, 0, EAX,
	  "- kvm_nop_io_delay - kvmclock - - kvm_pv_eoi - - - - kvm_pv_ipi - - - - - - - - - - - - "
	  "kvmclock_stable" },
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
	  "no_nested_data_bp - lfence_rdtsc - - - null_sel_clr_base - autoibrs no_smm_ctl_msr - - - "
	  "- - - - - - - - - - - - - - sbpb ibpb_brtype srso_no" },
};

struct missing {
	char names[200];
	unsigned int untold;
};

static bool answers(const struct kvm_cpuid_entry2 *leaf, uint32_t function, uint32_t index)
{
	return leaf->function == function &&
	       (leaf->index == index || !(leaf->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX));
}

/* KVM takes the first that answers. One that is absent reads as zeroes. */
static struct kvm_cpuid_entry2 ask(const struct cpuid_table *table, uint32_t function, uint32_t index)
{
	for (uint32_t i = 0; i < table->count; i++)
		if (answers(&table->entries[i], function, index))
			return table->entries[i];
	return (struct kvm_cpuid_entry2){ 0 };
}

static uint32_t read_word(const struct cpuid_table *table, const struct word *word)
{
	const struct kvm_cpuid_entry2 leaf = ask(table, word->function, word->index);

	return (uint32_t[]){ leaf.eax, leaf.ebx, leaf.ecx, leaf.edx }[word->place];
}

static void note_missing(struct missing *missing, const struct word *word, unsigned int bit)
{
	const size_t used = strlen(missing->names);
	const char *known = word->names;
	char name[48];

	for (unsigned int i = 0; i < bit && *known; i++) {
		known += strcspn(known, " ");
		known += *known == ' ';
	}
	if (*known && *known != '-')
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(known, " "), known);
	else
		snprintf(name, sizeof(name), "CPUID %#x.%u E%cX bit %u", word->function, word->index,
		         'A' + word->place, bit);
	if (used + strlen(", ") + strlen(name) < sizeof(missing->names))
		stpcpy(stpcpy(missing->names + used, used ? ", " : ""), name);
	else
		missing->untold++;
}

static int check_bits(const struct cpuid_table *guest, const struct cpuid_table *host, struct error *error)
{
	struct missing missing = { "", 0 };
	char more[32] = "";

	for (const struct word *word = words; word < words + ARRAY_SIZE(words); word++)
		for (uint32_t bits = read_word(guest, word) & ~read_word(host, word); bits; bits &= bits - 1)
			note_missing(&missing, word, __builtin_ctz(bits));
	if (missing.untold)
		snprintf(more, sizeof(more), " and %u more", missing.untold);
	return *missing.names ? fail(error, "the guest has CPU features that this host lacks: %s%s; " REMEDY,
	                             missing.names, more)
	                      : 0;
}

static int check_vendor(const struct cpuid_table *guest, const struct cpuid_table *host, struct error *error)
{
	const struct kvm_cpuid_entry2 theirs = ask(guest, LEAF_VENDOR, 0), ours = ask(host, LEAF_VENDOR, 0);
	const uint32_t names[][3] = { { theirs.ebx, theirs.edx, theirs.ecx },
		                      { ours.ebx, ours.edx, ours.ecx } };

	if (!theirs.ebx || !memcmp(names[0], names[1], sizeof(*names)))
		return 0;
	return fail(error, "the guest's CPU is by %.12s, and this host's by %.12s; " REMEDY,
	            (const char *)names[0], (const char *)names[1]);
}

/* The vector registers are saved in the host's layout, and the guest has copies of its own in it. */
static int check_layout(const struct cpuid_table *guest, const struct cpuid_table *host, struct error *error)
{
	const struct kvm_cpuid_entry2 all = ask(guest, LEAF_XSAVE, 0);
	const uint64_t parts = (uint64_t)all.edx << 32 | all.eax;

	for (uint32_t part = FIRST_XSAVE_PART; part < 64; part++) {
		const struct kvm_cpuid_entry2 theirs = ask(guest, LEAF_XSAVE, part),
					      ours = ask(host, LEAF_XSAVE, part);

		if (parts >> part & 1 && (theirs.eax != ours.eax || theirs.ebx != ours.ebx))
			return fail(error,
			            "this host's CPU lays out part %u of XSAVE's state differently; " REMEDY,
			            part);
	}
	return 0;
}

int features_check(const struct cpuid_table *guest, const struct cpuid_table *host, struct error *error)
{
	if (check_vendor(guest, host, error) < 0 || check_bits(guest, host, error) < 0)
		return -1;
	if (cpuid_address_bits(guest) > cpuid_address_bits(host))
		return fail(error, "the guest's CPU has %u address bits, and this host's only %u; " REMEDY,
		            cpuid_address_bits(guest), cpuid_address_bits(host));
	return check_layout(guest, host, error);
}
