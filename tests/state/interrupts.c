/* Scenarios for interrupts that are pending, blocked or in service at the fork. */
#include "guest.h"

enum { LVT_MASKED = 1 << 16, DIVIDE_BY_32 = 0x8 };

static bool apic_holds(unsigned int bitmap, unsigned int vector)
{
	return apic_read(bitmap + vector / 32 * 16) >> vector % 32 & 1;
}

static void report_apic(void)
{
	report("tpr", apic_read(APIC_TPR));
	report("spurious", apic_read(APIC_SPURIOUS));
	report("timer", apic_read(APIC_TIMER));
	report("error", apic_read(APIC_ERROR));
	report("divide", apic_read(APIC_DIVIDE));
	report("in_service", apic_holds(APIC_ISR, VECTOR_B));
	report("requested", apic_holds(APIC_IRR, VECTOR_A));
	take_pending_interrupts();
	report("taken_before_eoi", interrupts_taken[VECTOR_A]);
	apic_write(APIC_EOI, 0);
	take_pending_interrupts();
	report("taken_after_eoi", interrupts_taken[VECTOR_A]);
}

/* Leaves one interrupt in service, and one of lower priority waiting behind it. */
static void fill_apic(bool x2apic)
{
	apic_enable(x2apic);
	apic_write(APIC_TPR, 0x20);
	apic_write(APIC_TIMER, LVT_MASKED | 0x71);
	apic_write(APIC_ERROR, 0x72);
	apic_write(APIC_DIVIDE, DIVIDE_BY_32);
	apic_send(0, VECTOR_B);
	take_pending_interrupts();
	apic_send(0, VECTOR_A);
	answer_with(report_apic);
}

SCENARIO(xapic)
{
	fill_apic(false);
}

SCENARIO(x2apic)
{
	fill_apic(true);
}

static void report_nmis(const char *name)
{
	take_pending_interrupts();
	report(name, interrupts_taken[VECTOR_NMI]);
}

static void wait_with_nmi_pending(void)
{
	nmi_handler = NULL;
	apic_send(0, IPI_NMI);
	say("ready\n");
	await_question();
	report_nmis("in_handler");
}

static void wait_then_send_nmi(void)
{
	nmi_handler = NULL;
	say("ready\n");
	await_question();
	apic_send(0, IPI_NMI);
	report_nmis("in_handler");
}

static void run_in_nmi(void (*handler)(void))
{
	apic_enable(true);
	nmi_handler = handler;
	apic_send(0, IPI_NMI);
	take_pending_interrupts();
	report_nmis("after_return");
	say("\n");
}

SCENARIO(pending_nmi)
{
	run_in_nmi(wait_with_nmi_pending);
}

SCENARIO(masked_nmi)
{
	run_in_nmi(wait_then_send_nmi);
}

static void report_generation(void)
{
	const volatile uint64_t *id = (volatile uint64_t *)VMGENID_ADDRESS;

	take_pending_interrupts();
	apic_write(APIC_EOI, 0);
	report("low", id[0]);
	report("high", id[1]);
	report("interrupts", interrupts_taken[VECTOR_A]);
}

SCENARIO(vmgenid)
{
	apic_enable(true);
	ioapic_route(VMGENID_PIN, VECTOR_A);
	answer_with(report_generation);
}

static void unmask_and_report_generation(void)
{
	ioapic_route(VMGENID_PIN, VECTOR_A);
	report_generation();
}

SCENARIO(vmgenid_masked)
{
	apic_enable(true);
	answer_with(unmask_and_report_generation);
}
