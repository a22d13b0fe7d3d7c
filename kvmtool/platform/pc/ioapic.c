#include "platform/pc/ioapic.h"

#include <sys/ioctl.h>

#include "monitor/monitor.h"

enum { IOREGSEL = 0x00, IOWIN = 0x10, WINDOW_SIZE = 0x1000 };
enum { IOAPICID = 0, IOAPICVER = 1, IOAPICARB = 2, IOREDTBL = 0x10, VERSION = 0x11 };
enum { VECTOR_AND_MODE = 0x7ff, LOGICAL = 1 << 11, READ_ONLY = 1 << 12 | 1 << 14, MASKED = 1 << 16 };
enum { MSI_LOGICAL = 1 << 2 };

static void deliver_if_pending(struct vm *vm, unsigned int pin)
{
	struct ioapic_state *ioapic = &vm->devices.ioapic;
	uint64_t entry = ioapic->redirection[pin];
	struct kvm_msi message = {
		.address_lo = LAPIC_ADDRESS | entry >> 56 << 12 | (entry & LOGICAL ? MSI_LOGICAL : 0),
		.data = entry & VECTOR_AND_MODE,
	};

	if (!(ioapic->pending & 1U << pin) || entry & MASKED)
		return;
	ioapic->pending &= ~(1U << pin);
	/* This fails only if the guest has aimed the pin at no CPU. */
	ioctl(vm->fd, KVM_SIGNAL_MSI, &message);
}

void ioapic_pulse(struct vm *vm, unsigned int pin)
{
	vm->devices.ioapic.pending |= 1U << pin;
	deliver_if_pending(vm, pin);
}

static uint32_t read_register(const struct ioapic_state *ioapic)
{
	unsigned int half = ioapic->selected - IOREDTBL;

	if (ioapic->selected == IOAPICID || ioapic->selected == IOAPICARB)
		return (uint32_t)ioapic->id << 24;
	if (ioapic->selected == IOAPICVER)
		return (IOAPIC_PINS - 1) << 16 | VERSION;
	return half / 2 < IOAPIC_PINS ? ioapic->redirection[half / 2] >> (half % 2 * 32) : 0;
}

static void write_register(struct vm *vm, uint32_t value)
{
	struct ioapic_state *ioapic = &vm->devices.ioapic;
	unsigned int half = ioapic->selected - IOREDTBL, pin = half / 2;
	uint64_t *entry;

	if (ioapic->selected == IOAPICID)
		ioapic->id = value >> 24 & 0xf;
	if (pin >= IOAPIC_PINS)
		return;
	entry = &ioapic->redirection[pin];
	if (half % 2)
		*entry = (uint64_t)value << 32 | (uint32_t)*entry;
	else
		*entry = (*entry >> 32 << 32) | (value & ~READ_ONLY);
	deliver_if_pending(vm, pin);
}

static uint64_t ioapic_read(struct vm *vm, const struct access *access)
{
	if (access->offset == IOREGSEL)
		return vm->devices.ioapic.selected;
	return access->offset == IOWIN ? read_register(&vm->devices.ioapic) : 0;
}

static void ioapic_write(struct vm *vm, const struct access *access, uint64_t value)
{
	if (access->offset == IOREGSEL)
		vm->devices.ioapic.selected = value;
	else if (access->offset == IOWIN)
		write_register(vm, value);
}

static int ioapic_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	(void)error;
	for (unsigned int pin = 0; reason == ATTACH_BOOT && pin < IOAPIC_PINS; pin++)
		vm->devices.ioapic.redirection[pin] = MASKED;
	return 0;
}

const struct device ioapic_device = {
	.attach = ioapic_attach,
	.ranges =
		(const struct io_range[]){
			{ SPACE_MEMORY, IOAPIC_ADDRESS, WINDOW_SIZE, ioapic_read, ioapic_write, 0 },
			{ 0 },
		},
};
