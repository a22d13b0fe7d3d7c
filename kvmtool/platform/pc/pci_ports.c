/* The PC's way into PCI configuration space: one port selects a word, and the other reads or writes it. */
#include "platform/pc/devices.h"

#define CONFIG_ENABLED 0x80000000U

enum { BUS_AND_FUNCTION = 0xff0700, SLOT_SHIFT = 11, WORD_MASK = 0xfc };

struct pci_ports_state {
	uint32_t address;
};

/* Only function 0 of each slot on bus 0 exists. Any other address gives a slot past the last. */
static unsigned int selected_slot(const struct pci_ports_state *ports)
{
	if (!(ports->address & CONFIG_ENABLED) || ports->address & BUS_AND_FUNCTION)
		return PCI_SLOTS;
	return (ports->address >> SLOT_SHIFT) % PCI_SLOTS;
}

static uint64_t read_address(struct device *device, uint64_t offset, const struct access *access)
{
	const struct pci_ports_state *ports = device->state;

	(void)offset;
	return access->size == 4 ? ports->address : UINT64_MAX;
}

static void write_address(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	struct pci_ports_state *ports = device->state;

	(void)offset;
	if (access->size == 4)
		ports->address = value;
}

static uint64_t read_data(struct device *device, uint64_t offset, const struct access *access)
{
	const struct pci_ports_state *ports = device->state;

	(void)access;
	return pci_read_config(device->machine, selected_slot(ports), (ports->address & WORD_MASK) + offset);
}

static void write_data(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	const struct pci_ports_state *ports = device->state;

	pci_write_config(device->machine, selected_slot(ports), (ports->address & WORD_MASK) + offset,
	                 access->size, value);
}

static const struct field pci_ports_state_fields[] = { SAVED(pci_ports_state, address, 1), NOT_SAVED() };

const struct device_type pci_ports_type = {
	.state_size = sizeof(struct pci_ports_state),
	.fields = pci_ports_state_fields,
	.attach = device_attach_nothing,
	.windows = { { 1, read_address, write_address }, { 4, read_data, write_data } },
};
