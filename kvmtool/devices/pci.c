#include "devices/pci.h"

#include <assert.h>
#include <linux/pci_regs.h>
#include <string.h>

#include "base/util.h"
#include "devices/machine.h"
#include "devices/virtio/transport.h"

enum { MSIX_CAPABILITY = PCI_STD_HEADER_SIZEOF, MSIX_CONTROL = MSIX_CAPABILITY + PCI_MSIX_FLAGS };
enum { SLOT_SHIFT = 3 };

#define HOST_BRIDGE_ID 0x00081b36 /* the generic one that Red Hat assigned to virtual machines */
#define HOST_BRIDGE_CLASS 0x06000000

static uint32_t get_config(const struct pci_function *function, unsigned int offset, unsigned int size)
{
	uint32_t value = 0;

	memcpy(&value, function->config + offset, size);
	return value;
}

static void set_config(struct pci_function *function, unsigned int offset, unsigned int size, uint32_t value)
{
	memcpy(function->config + offset, &value, size);
}

void pci_add_capability(struct pci_function *function, const void *capability, uint8_t size)
{
	uint8_t at = function->capabilities_end;

	memcpy(function->config + at, capability, size);
	function->config[function->last_capability ? function->last_capability + PCI_CAP_LIST_NEXT
	                                           : PCI_CAPABILITY_LIST] = at;
	function->last_capability = at;
	function->capabilities_end += size;
}

void pci_function_init(struct pci_function *function, const struct board *board, unsigned int slot,
                       const struct pci_identity *identity)
{
	const uint32_t msix[] = { PCI_CAP_ID_MSIX | (PCI_MAX_VECTORS - 1) << 16,
		                  PCI_MSIX_TABLE_AT | PCI_MEMORY_BAR, PCI_MSIX_PENDING_AT | PCI_MEMORY_BAR };
	uint32_t id = identity->vendor | (uint32_t)identity->device << 16;

	*function =
		(struct pci_function){ .capabilities_end = MSIX_CAPABILITY, .requester = slot << SLOT_SHIFT };
	set_config(function, PCI_VENDOR_ID, 4, id);
	set_config(function, PCI_SUBSYSTEM_VENDOR_ID, 4, id);
	set_config(function, PCI_COMMAND, 2, PCI_COMMAND_IO | PCI_COMMAND_MEMORY);
	set_config(function, PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
	set_config(function, PCI_CLASS_REVISION, 4, identity->class << 8 | 1);
	set_config(function, PCI_BASE_ADDRESS_0, 4, board->pci_memory_start + slot * PCI_MEMORY_SIZE);
	set_config(function, PCI_BASE_ADDRESS_1, 4,
	           (board->pci_ports_start + slot * PCI_PORTS) | PCI_BASE_ADDRESS_SPACE_IO);
	pci_add_capability(function, msix, sizeof(msix));
	for (unsigned int vector = 0; vector < PCI_MAX_VECTORS; vector++)
		function->vectors[vector].control = PCI_MSIX_ENTRY_CTRL_MASKBIT;
}

static void deliver_pending(struct machine *machine, struct pci_function *function)
{
	uint32_t control = get_config(function, MSIX_CONTROL, 2);

	if (!(control & PCI_MSIX_FLAGS_ENABLE) || control & PCI_MSIX_FLAGS_MASKALL)
		return;
	for (unsigned int vector = 0; function->pending >> vector; vector++) {
		const struct msix_entry *entry = &function->vectors[vector];

		if (!(function->pending & 1U << vector) || entry->control & PCI_MSIX_ENTRY_CTRL_MASKBIT)
			continue;
		function->pending &= ~(1U << vector);
		vm_signal_msi(machine->vm, (uint64_t)entry->address_high << 32 | entry->address_low,
		              entry->data, function->requester);
	}
}

void pci_interrupt(struct machine *machine, struct pci_function *function, unsigned int vector)
{
	if (vector >= PCI_MAX_VECTORS || !(get_config(function, MSIX_CONTROL, 2) & PCI_MSIX_FLAGS_ENABLE))
		return;
	function->pending |= 1U << vector;
	deliver_pending(machine, function);
}

static uint32_t writable_bits(unsigned int word)
{
	switch (word) {
	case PCI_COMMAND:
		return PCI_COMMAND_IO | PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE;
	case PCI_BASE_ADDRESS_0:
		return -(uint32_t)PCI_MEMORY_SIZE;
	case PCI_BASE_ADDRESS_1:
		return -(uint32_t)PCI_PORTS;
	case MSIX_CAPABILITY:
		return (uint32_t)(PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL) << 16;
	default:
		return 0;
	}
}

/* Only what a driver can change. */
static void archive_config(void *whole, struct archive *archive)
{
	struct pci_function *function = whole;
	static const unsigned int words[] = { PCI_COMMAND, PCI_BASE_ADDRESS_0, PCI_BASE_ADDRESS_1,
		                              MSIX_CAPABILITY };

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		uint32_t whole = get_config(function, words[i], 4), mask = writable_bits(words[i]),
			 bits = whole & mask;

		archive_field(archive, bits);
		if (archive_expect(archive, !(bits & ~mask), "PCI register"))
			set_config(function, words[i], 4, (whole & ~mask) | bits);
	}
}

static void archive_pending(void *whole, struct archive *archive)
{
	struct pci_function *function = whole;

	archive_field(archive, function->pending);
	archive_expect(archive, !(function->pending >> PCI_MAX_VECTORS), "pending interrupt");
}

static_assert(sizeof(MEMBER_OF(pci_function, vectors)) == 6 * 16, "the saved format has six vectors");

const struct field pci_function_fields[] = {
	SAVED_BY(pci_function, config, 1, archive_config),
	SAVED(pci_function, vectors, 1),
	SAVED_BY(pci_function, pending, 1, archive_pending),
	NOT_SAVED(last_capability, capabilities_end, requester),
};

/* Slot 0 is the host bridge's. */
static struct pci_function *function_in(const struct machine *machine, unsigned int slot)
{
	return slot && slot <= machine->virtio.count ? &machine->virtio.devices[slot - 1]->pci : NULL;
}

uint32_t pci_read_config(struct machine *machine, unsigned int slot, unsigned int offset)
{
	const struct pci_function *function = function_in(machine, slot);
	const unsigned int word = offset & ~3U;
	uint32_t value = UINT32_MAX;

	if (function)
		value = get_config(function, word, 4);
	else if (slot == 0)
		value = word == PCI_VENDOR_ID        ? HOST_BRIDGE_ID
		        : word == PCI_CLASS_REVISION ? HOST_BRIDGE_CLASS
		                                     : 0;
	return value >> 8 * (offset - word);
}

void pci_write_config(struct machine *machine, unsigned int slot, unsigned int offset, unsigned int size,
                      uint64_t value)
{
	struct pci_function *function = function_in(machine, slot);
	const unsigned int word = offset & ~3U, shift = 8 * (offset - word);
	const uint32_t mask = writable_bits(word) & ((UINT64_C(1) << 8 * MIN(size, 4)) - 1) << shift;

	if (!function)
		return;
	set_config(function, word, 4, (get_config(function, word, 4) & ~mask) | (value << shift & mask));
	deliver_pending(machine, function);
}

/* Finds the device whose BAR holds that offset in the bus's window, and makes it an offset in the BAR. */
static struct virtio *decode(const struct machine *machine, bool memory, uint64_t *offset)
{
	const uint64_t address =
		(memory ? machine->board->pci_memory_start : machine->board->pci_ports_start) + *offset;
	const unsigned int bar = memory ? PCI_BASE_ADDRESS_0 : PCI_BASE_ADDRESS_1;

	for (size_t i = 0; i < machine->virtio.count; i++) {
		const struct pci_function *function = &machine->virtio.devices[i]->pci;

		*offset = address - (get_config(function, bar, 4) & writable_bits(bar));
		if (*offset < (memory ? PCI_MEMORY_SIZE : PCI_PORTS) &&
		    get_config(function, PCI_COMMAND, 2) & (memory ? PCI_COMMAND_MEMORY : PCI_COMMAND_IO))
			return machine->virtio.devices[i];
	}
	return NULL;
}

static void *msix_table_at(struct pci_function *function, uint64_t offset, unsigned int size)
{
	offset -= PCI_MSIX_TABLE_AT;
	return offset <= sizeof(function->vectors) - size ? (char *)function->vectors + offset : NULL;
}

static uint64_t read_memory(struct device *bus, uint64_t offset, const struct access *access)
{
	struct virtio *device = decode(bus->machine, true, &offset);
	uint64_t value = 0;
	const void *entry;

	if (!device)
		return UINT64_MAX;
	if (offset < PCI_MSIX_TABLE_AT)
		return transport_read(device, offset, access->size);
	entry = msix_table_at(&device->pci, offset, access->size);
	if (entry)
		memcpy(&value, entry, access->size);
	return offset == PCI_MSIX_PENDING_AT ? device->pci.pending : value;
}

static void write_memory(struct device *bus, uint64_t offset, const struct access *access, uint64_t value)
{
	struct virtio *device = decode(bus->machine, true, &offset);
	void *entry;

	if (!device)
		return;
	if (offset < PCI_MSIX_TABLE_AT) {
		transport_write(bus->machine, device, offset, access->size, value);
	} else if ((entry = msix_table_at(&device->pci, offset, access->size))) {
		memcpy(entry, &value, access->size);
		deliver_pending(bus->machine, &device->pci);
	}
}

static uint64_t read_port(struct device *bus, uint64_t offset, const struct access *access)
{
	(void)bus, (void)offset, (void)access;
	return UINT64_MAX;
}

static void write_port(struct device *bus, uint64_t offset, const struct access *access, uint64_t value)
{
	struct virtio *device = decode(bus->machine, false, &offset);

	(void)access;
	if (device)
		transport_notify(bus->machine, device, value);
}

const struct device_type pci_windows_type = {
	.attach = device_attach_nothing,
	.windows = { { PCI_PORTS_WINDOW_SIZE, read_port, write_port },
	             { PCI_MEMORY_WINDOW_SIZE, read_memory, write_memory } },
};
