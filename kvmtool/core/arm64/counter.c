#include "core/arm64/counter.h"

#include <sys/ioctl.h>

#include "base/util.h"

uint64_t counter_of_host(void)
{
	uint64_t count;

	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(count));
	return count;
}

uint32_t counter_host_hz(void)
{
	uint64_t hz;

	__asm__("mrs %0, cntfrq_el0" : "=r"(hz));
	return hz;
}

int counter_load(const struct vm *vm, struct error *error)
{
	const struct kvm_arm_counter_offset offset = { .counter_offset = vm->arch.counter_offset };

	if (ioctl(vm->fd, KVM_ARM_SET_COUNTER_OFFSET, &offset) < 0)
		return fail_errno(error, "KVM_ARM_SET_COUNTER_OFFSET");
	return 0;
}

/* If this host's date is behind that of the one that saved it, the counter stands still for the gap. */
void counter_archive(struct arch_state *arch, struct archive *archive)
{
	const int64_t now = clock_ns(CLOCK_REALTIME);
	const uint64_t host = counter_of_host();
	uint64_t count = host - arch->counter_offset;
	int64_t date = now;

	archive_field(archive, count);
	archive_field(archive, date);
	if (!archive->loading || !archive_expect(archive, date >= 0, "date"))
		return;
	count += (uint64_t)((__uint128_t)MAX(now - date, 0) * arch->features.counter_hz / NS_PER_SECOND);
	arch->counter_offset = host - count;
}
