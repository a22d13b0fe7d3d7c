/*
 * The IOAPIC. Every pin is delivered as an edge, however the guest programs it: a level-triggered one needs
 * KVM's end-of-interrupt exit, which a pause can swallow.
 */
#include "platform/pc/devices.h"
#include "platform/pc/layout.h"

enum { IOREGSEL = 0x00, IOWIN = 0x10, WINDOW_SIZE = 0x1000 };
enum { IOAPICID = 0, IOAPICVER = 1, IOAPICARB = 2, IOREDTBL = 0x10, VERSION = 0x11 };
enum { VECTOR_AND_MODE = 0x7ff, LOGICAL = 1 << 11, READ_ONLY = 1 << 12 | 1 << 14, MASKED = 1 << 16 };
enum { MSI_LOGICAL = 1 << 2 };

struct ioapic_state {
	uint8_t selected, id;
	uint32_t pending; /* edges that came while their pin was masked */
	uint64_t redirection[IOAPIC_PINS];
};

static void deliver_if_pending(struct device *device, unsigned int pin)
{
	struct ioapic_state *ioapic = device->state;
	uint64_t entry = ioapic->redirection[pin];

	if (!(ioapic->pending & 1U << pin) || entry & MASKED)
		return;
	ioapic->pending &= ~(1U << pin);
	vm_signal_msi(device->machine->vm,
	              LAPIC_ADDRESS | entry >> 56 << 12 | (entry & LOGICAL ? MSI_LOGICAL : 0),
	              entry & VECTOR_AND_MODE, 0);
}

void ioapic_pulse(struct machine *machine, unsigned int pin)
{
	struct device *device = machine_find(machine, &ioapic_type, 0);
	struct ioapic_state *ioapic = device->state;

	ioapic->pending |= 1U << pin;
	deliver_if_pending(device, pin);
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

static void write_register(struct device *device, uint32_t value)
{
	struct ioapic_state *ioapic = device->state;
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
	deliver_if_pending(device, pin);
}

static uint64_t ioapic_read(struct device *device, uint64_t offset, const struct access *access)
{
	const struct ioapic_state *ioapic = device->state;

	(void)access;
	if (offset == IOREGSEL)
		return ioapic->selected;
	return offset == IOWIN ? read_register(ioapic) : 0;
}

static void ioapic_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	struct ioapic_state *ioapic = device->state;

	(void)access;
	if (offset == IOREGSEL)
		ioapic->selected = value;
	else if (offset == IOWIN)
		write_register(device, value);
}

static int ioapic_attach(struct device *device, enum attach_reason reason, struct error *error)
{
	struct ioapic_state *ioapic = device->state;

	(void)error;
	for (unsigned int pin = 0; reason == ATTACH_BOOT && pin < IOAPIC_PINS; pin++)
		ioapic->redirection[pin] = MASKED;
	return 0;
}

static const struct field ioapic_state_fields[] = {
	SAVED(ioapic_state, selected, 1),
	SAVED(ioapic_state, id, 1),
	SAVED(ioapic_state, pending, 1),
	SAVED(ioapic_state, redirection, 1),
	NOT_SAVED(),
};

const struct device_type ioapic_type = {
	.state_size = sizeof(struct ioapic_state),
	.fields = ioapic_state_fields,
	.attach = ioapic_attach,
	.windows = { { WINDOW_SIZE, ioapic_read, ioapic_write } },
};
