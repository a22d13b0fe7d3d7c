/* The local APIC in either mode, the IOAPIC, and starting other CPUs. */
#include "guest.h"

enum { MSR_APIC_BASE = 0x1b, BASE_X2APIC = 1 << 10, MSR_X2APIC = 0x800, SPURIOUS_ENABLED = 0x1ff };
enum { IOAPIC_WINDOW = 4, IOAPIC_TABLE = 0x10, TRAMPOLINE = 0x8000 };

extern const uint8_t trampoline[], trampoline_end[];

static bool extended;
static void (*volatile secondary_functions[CPUS_MAX])(uint32_t cpu);

void apic_enable(bool x2apic)
{
	extended = x2apic;
	if (x2apic)
		write_msr(MSR_APIC_BASE, read_msr(MSR_APIC_BASE) | BASE_X2APIC);
	apic_write(APIC_SPURIOUS, SPURIOUS_ENABLED);
}

static volatile uint32_t *mapped(unsigned int offset)
{
	return (volatile uint32_t *)((uintptr_t)LAPIC_ADDRESS + offset);
}

uint32_t apic_read(unsigned int offset)
{
	return extended ? read_msr(MSR_X2APIC + offset / 16) : *mapped(offset);
}

void apic_write(unsigned int offset, uint32_t value)
{
	if (extended)
		write_msr(MSR_X2APIC + offset / 16, value);
	else
		*mapped(offset) = value;
}

void apic_send(uint32_t cpu, uint32_t message)
{
	if (extended) {
		write_msr(MSR_X2APIC + APIC_ICR / 16, (uint64_t)cpu << 32 | message);
	} else {
		apic_write(APIC_ICR + 16, cpu << 24);
		apic_write(APIC_ICR, message);
	}
}

void ioapic_route(unsigned int pin, unsigned int vector)
{
	volatile uint32_t *ioapic = (volatile uint32_t *)IOAPIC_ADDRESS;

	ioapic[0] = IOAPIC_TABLE + 2 * pin;
	ioapic[IOAPIC_WINDOW] = vector;
}

/* KVM injects what is pending when it comes back from an exit. */
void take_pending_interrupts(void)
{
	__asm__ volatile("sti; nop" ::: "memory");
	in8(SLEEP_STATUS_PORT);
	in8(SLEEP_STATUS_PORT);
	__asm__ volatile("cli" ::: "memory");
}

/* The CPU must have had an INIT. */
void send_startup(uint32_t cpu, void (*function)(uint32_t cpu))
{
	static bool copied;

	for (size_t i = 0; !copied && i < (uintptr_t)trampoline_end - (uintptr_t)trampoline; i++)
		((volatile uint8_t *)TRAMPOLINE)[i] = trampoline[i];
	copied = true;
	secondary_functions[cpu] = function;
	apic_send(cpu, IPI_STARTUP | TRAMPOLINE >> 12);
}

void secondary_main(uint32_t cpu)
{
	load_tables();
	apic_enable(extended);
	secondary_functions[cpu](cpu);
	for (;;)
		__asm__ volatile("hlt");
}
