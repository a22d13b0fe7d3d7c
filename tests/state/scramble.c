/* Changes all that a reset has to put back. */
#include <asm/kvm_para.h>
#include <asm/processor-flags.h>

#include "guest.h"

#define MAPPED ((volatile uint64_t *)0x1000000)
#define ELSEWHERE ((volatile uint64_t *)0x1200000)
#define MAPPING ((volatile uint64_t *)(BOOT_PAGE_TABLES + 0x2000) + (uintptr_t)MAPPED / BIT(21))

enum { MSR_TSC = 0x10, MSR_TSC_DEADLINE = 0x6e0, TIMER_DEADLINE_MODE = 2 << 17 };

static void scramble_msrs(void)
{
	static const uint32_t cleared[] = { 0x174,
		                            0x176,
		                            0x200,
		                            0x250,
		                            0xc0000082,
		                            0xc0000100,
		                            0xc0000102,
		                            MSR_KVM_SYSTEM_TIME_NEW,
		                            MSR_KVM_PV_EOI_EN,
		                            MSR_TSC };

	for (size_t i = 0; i < COUNT(cleared); i++)
		write_msr(cleared[i], 0);
	write_msr(0x202, 0xd0000000);
	write_msr(0x402, 0x402000); /* a machine-check bank's address */
}

static void scramble_apic(void)
{
	apic_enable(true);
	apic_write(APIC_EOI, 0);
	apic_write(APIC_TPR, 0xf0);
	apic_write(APIC_TIMER, TIMER_DEADLINE_MODE | VECTOR_B);
	write_msr(MSR_TSC_DEADLINE, BIT(50));
	apic_send(0, VECTOR_B + 1);
}

void scramble(void)
{
	__asm__ volatile("cli");
	SET(cr4, GET(cr4) | X86_CR4_OSFXSR | X86_CR4_OSXSAVE);
	__asm__ volatile("xsetbv; vzeroall; fninit" : : "c"(0), "a"(7), "d"(0));
	__asm__ volatile("xsetbv" : : "c"(0), "a"(3), "d"(0));
	SET(cr2, 1);
	SET(dr0, 1);
	SET(dr7, 0x400);
	SET(es, 0);
	scramble_msrs();
	scramble_apic();
	*MAPPING = (*MAPPING & 0xfff) | (uintptr_t)ELSEWHERE;
	__asm__ volatile("invlpg %0" : : "m"(*MAPPED) : "memory");
	say("scrambled\n");
	for (;;)
		(void)*MAPPED;
}

static void report_mapping(void)
{
	report("mapped", *MAPPED);
}

/* The scrambled guest keeps another translation in its TLB, with no change to a control register. */
SCENARIO(tlb)
{
	SET(cr4, GET(cr4) | X86_CR4_OSFXSR | X86_CR4_OSXSAVE);
	*MAPPED = 1;
	*ELSEWHERE = 2;
	answer_with(report_mapping);
}
