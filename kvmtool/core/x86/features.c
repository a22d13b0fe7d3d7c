#include "core/x86/features.h"

#include <string.h>

#include "core/x86/feature_names.h"

#define REMEDY "restore it on a host like the one that saved it, or boot it with a --cpu-model"

enum { FIRST_XSAVE_PART = 2 };

/*
 * A saved guest may have features that a new one is not given, since earlier releases passed on all that KVM
 * offered but for these. They have state that is not saved.
 */
#define NEVER_GIVEN "monitor vmx pdcm mce mca sgx intel_pt shstk sgx_lc arch_lbr ibt svm perfctr_core"

static int check_bits(const struct cpuid_table *guest, const struct cpuid_table *host, struct error *error)
{
	const struct feature_set wanted = features_of(guest);
	struct cpuid_table offer = *host;
	struct feature_list missing;

	features_remove(&offer, NEVER_GIVEN);
	missing = features_missing(&wanted, &offer);
	if (*missing.text)
		return fail(error, "the guest has CPU features that this host lacks: %s; " REMEDY,
		            missing.text);
	return 0;
}

static int check_vendor(const struct cpuid_table *guest, const struct cpuid_table *host, struct error *error)
{
	const struct kvm_cpuid_entry2 theirs = cpuid_ask(guest, LEAF_VENDOR, 0),
				      ours = cpuid_ask(host, LEAF_VENDOR, 0);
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
	const struct kvm_cpuid_entry2 all = cpuid_ask(guest, LEAF_XSAVE, 0);
	const uint64_t parts = (uint64_t)all.edx << 32 | all.eax;

	for (uint32_t part = FIRST_XSAVE_PART; part < 64; part++) {
		const struct kvm_cpuid_entry2 theirs = cpuid_ask(guest, LEAF_XSAVE, part),
					      ours = cpuid_ask(host, LEAF_XSAVE, part);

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
