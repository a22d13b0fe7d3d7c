/* Scenarios for clocks and timers. */
#include <asm/kvm_para.h>

#include "guest.h"
#include "protocol/fork_port_abi.h"

enum { MSR_TSC_DEADLINE = 0x6e0, TIMER_DEADLINE_MODE = 2 << 17, GUEST_STOPPED = 2, DIVIDE_BY_1 = 0xb };

static _Alignas(32) volatile struct {
	uint32_t version, padding;
	uint64_t tsc, nanoseconds;
	uint32_t multiplier;
	int8_t shift;
	uint8_t flags;
} pvclock;

static void report_tsc(void)
{
	report("time", read_tsc());
}

SCENARIO(tsc)
{
	answer_with(report_tsc);
}

static void report_kvmclock(void)
{
	uint64_t time;
	uint32_t version;

	do {
		uint64_t ticks;

		version = pvclock.version;
		ticks = read_tsc() - pvclock.tsc;
		ticks = pvclock.shift < 0 ? ticks >> -pvclock.shift : ticks << pvclock.shift;
		time = pvclock.nanoseconds + (uint64_t)((unsigned __int128)ticks * pvclock.multiplier >> 32);
	} while (version & 1 || version != pvclock.version);
	report("time", time);
	report("was_stopped", !!(pvclock.flags & GUEST_STOPPED));
	pvclock.flags &= ~GUEST_STOPPED;
}

SCENARIO(kvmclock)
{
	write_msr(MSR_KVM_SYSTEM_TIME_NEW, (uintptr_t)&pvclock | KVM_MSR_ENABLED);
	answer_with(report_kvmclock);
}

static void report_deadline(void)
{
	report("deadline", read_msr(MSR_TSC_DEADLINE));
}

SCENARIO(far_deadline)
{
	apic_enable(true);
	apic_write(APIC_TIMER, TIMER_DEADLINE_MODE | VECTOR_A);
	write_msr(MSR_TSC_DEADLINE, BIT(44));
	answer_with(report_deadline);
}

static uint32_t request(uint32_t what, uint32_t argument)
{
	__asm__ volatile("inl %%dx, %%eax" : "+a"(what) : "c"(argument), "d"(REQUEST_PORT) : "memory");
	return what;
}

/* Timers of growing length expire before, during and after a fork. Each clone ends with its timer. */
static void fork_with_timers(uint32_t mode)
{
	apic_enable(true);
	apic_write(APIC_DIVIDE, DIVIDE_BY_1);
	apic_write(APIC_TIMER, mode | VECTOR_A);
	for (unsigned int bits = 14; bits <= 28; bits += 2) {
		uint64_t taken = interrupts_taken[VECTOR_A];
		uint32_t index;

		if (mode == TIMER_DEADLINE_MODE)
			write_msr(MSR_TSC_DEADLINE, read_tsc() + BIT(bits));
		else
			apic_write(APIC_INITIAL_COUNT, BIT(bits));
		index = request(REQUEST_FORK, 1);
		while (interrupts_taken[VECTOR_A] == taken)
			__asm__ volatile("sti; hlt; cli" ::: "memory");
		apic_write(APIC_EOI, 0);
		if (index)
			request(REQUEST_DONE, bits);
	}
	say("ready\n");
}

SCENARIO(deadline_timers)
{
	fork_with_timers(TIMER_DEADLINE_MODE);
}

SCENARIO(countdown_timers)
{
	fork_with_timers(0);
}
