#include "core/x86/msr.h"

#include <asm/kvm_para.h>
#include <linux/kvm.h>
#include <stdbool.h>
#include <sys/ioctl.h>

#include "base/util.h"

enum { LISTED_MAX = 1024 };

struct range {
	uint32_t first, last;
};

/* Laid out as struct kvm_msrs. */
struct batch {
	uint32_t count, padding;
	struct kvm_msr_entry entries[MSR_MAX];
};

/* KVM's own list leaves out the MTRRs. */
static const struct range unlisted[] = {
	{ 0x200, 0x20f }, { 0x250, 0x250 }, { 0x258, 0x259 }, { 0x268, 0x26f }, { 0x2ff, 0x2ff },
};

static const struct range not_saved[] = {
	/* The TSC travels as an offset, and its deadline has to follow the LAPIC. */
	{ 0x10, 0x10 },
	{ MSR_TSC_DEADLINE, MSR_TSC_DEADLINE },
	/* These are commands. The wall clock's would write to memory that the guest may have reused. */
	{ MSR_KVM_WALL_CLOCK, MSR_KVM_WALL_CLOCK },
	{ MSR_KVM_WALL_CLOCK_NEW, MSR_KVM_WALL_CLOCK_NEW },
	{ MSR_KVM_ASYNC_PF_ACK, MSR_KVM_ASYNC_PF_ACK },
	/* Another name for MSR_KVM_SYSTEM_TIME_NEW. */
	{ MSR_KVM_SYSTEM_TIME, MSR_KVM_SYSTEM_TIME },
	/* VMX and Hyper-V, which CPUID does not offer. */
	{ 0x480, 0x492 },
	{ 0x40000000, 0x400001ff },
};

/* Both ioctls stop at the first refusal, and report only how far they got. */
static int transfer(int vcpu, unsigned long request, struct batch *batch, struct error *error)
{
	const char *verb = request == KVM_GET_MSRS ? "read" : "write";
	int done = ioctl(vcpu, request, batch);

	if (done < 0)
		return fail_errno(error, "cannot %s the MSRs", verb);
	if ((uint32_t)done < batch->count)
		return fail(error, "KVM refuses to %s MSR %#x", verb, batch->entries[done].index);
	return 0;
}

int msr_read(int vcpu, uint32_t index, uint64_t *value, struct error *error)
{
	struct batch batch;

	batch.count = 1;
	batch.entries[0] = (struct kvm_msr_entry){ .index = index };
	if (transfer(vcpu, KVM_GET_MSRS, &batch, error) < 0)
		return -1;
	*value = batch.entries[0].data;
	return 0;
}

int msr_write(int vcpu, uint32_t index, uint64_t value, struct error *error)
{
	struct batch batch;

	batch.count = 1;
	batch.entries[0] = (struct kvm_msr_entry){ .index = index, .data = value };
	return transfer(vcpu, KVM_SET_MSRS, &batch, error);
}

static int consider(int vcpu, struct msr_set *set, uint32_t index, struct error *error)
{
	struct error ignored;
	uint64_t value;

	for (size_t i = 0; i < ARRAY_SIZE(not_saved); i++)
		if (index >= not_saved[i].first && index <= not_saved[i].last)
			return 0;
	if (msr_read(vcpu, index, &value, &ignored) < 0 || msr_write(vcpu, index, value, &ignored) < 0)
		return 0;
	if (set->count == MSR_MAX)
		return fail(error, "this host's KVM has over %d MSRs to save, more than lkvm supports",
		            MSR_MAX);
	set->index[set->count] = index;
	set->at_reset[set->count++] = value;
	return 0;
}

int msr_probe(int kvm, int vcpu, struct msr_set *set, struct error *error)
{
	struct {
		uint32_t count, index[LISTED_MAX];
	} listed = { .count = LISTED_MAX };

	if (ioctl(kvm, KVM_GET_MSR_INDEX_LIST, &listed) < 0)
		return fail_errno(error, "KVM_GET_MSR_INDEX_LIST");
	set->count = 0;
	for (uint32_t i = 0; i < listed.count; i++)
		if (consider(vcpu, set, listed.index[i], error) < 0)
			return -1;
	for (size_t i = 0; i < ARRAY_SIZE(unlisted); i++)
		for (uint32_t index = unlisted[i].first; index <= unlisted[i].last; index++)
			if (consider(vcpu, set, index, error) < 0)
				return -1;
	return 0;
}

int msr_save(int vcpu, const struct msr_set *set, uint64_t *values, struct error *error)
{
	struct batch batch;

	batch.count = set->count;
	for (uint32_t i = 0; i < set->count; i++)
		batch.entries[i] = (struct kvm_msr_entry){ .index = set->index[i] };
	if (transfer(vcpu, KVM_GET_MSRS, &batch, error) < 0)
		return -1;
	for (uint32_t i = 0; i < batch.count; i++)
		values[i] = batch.entries[i].data;
	return 0;
}

int msr_change(int vcpu, const struct msr_set *set, const uint64_t *present, const uint64_t *values,
               struct error *error)
{
	struct batch batch;

	batch.count = 0;
	for (uint32_t i = 0; i < set->count; i++)
		if (values[i] != present[i])
			batch.entries[batch.count++] = (struct kvm_msr_entry){ set->index[i], 0, values[i] };
	return batch.count ? transfer(vcpu, KVM_SET_MSRS, &batch, error) : 0;
}

void msr_set_bits(const struct msr_set *set, uint64_t *values, uint32_t index, uint64_t bits)
{
	for (uint32_t i = 0; i < set->count; i++)
		if (set->index[i] == index)
			values[i] |= bits;
}
