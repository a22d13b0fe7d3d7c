/* PCI configuration space as memory, with 4 KiB for each function of bus 0. */
#include "platform/virt/devices.h"
#include "platform/virt/layout.h"

enum { FUNCTION_BYTES = 0x1000, SLOT_BYTES = 8 * FUNCTION_BYTES };

/* Only function 0 of a slot exists, and it has no extended registers. */
static unsigned int slot_at(uint64_t offset)
{
	return offset % SLOT_BYTES < PCI_CONFIG_BYTES ? offset / SLOT_BYTES : PCI_SLOTS;
}

static uint64_t ecam_read(struct device *device, uint64_t offset, const struct access *access)
{
	(void)access;
	return pci_read_config(device->machine, slot_at(offset), offset % PCI_CONFIG_BYTES);
}

static void ecam_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	pci_write_config(device->machine, slot_at(offset), offset % PCI_CONFIG_BYTES, access->size, value);
}

const struct device_type pci_ecam_type = {
	.attach = device_attach_nothing,
	.windows = { { PCI_CONFIG_SIZE, ecam_read, ecam_write } },
};
