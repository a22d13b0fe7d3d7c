#include "devices/pci.h"

#include <assert.h>
#include <linux/pci_regs.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "devices/virtio/transport.h"
#include "monitor/monitor.h"
#include "platform/pc/layout.h"

enum { MSIX_CAPABILITY = PCI_STD_HEADER_SIZEOF, MSIX_CONTROL = MSIX_CAPABILITY + PCI_MSIX_FLAGS };

#define CONFIG_ENABLED 0x80000000U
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

void pci_function_init(struct pci_function *function, unsigned int slot, const struct pci_identity *identity)
{
	const uint32_t msix[] = { PCI_CAP_ID_MSIX | (PCI_MAX_VECTORS - 1) << 16,
		                  PCI_MSIX_TABLE_AT | PCI_MEMORY_BAR, PCI_MSIX_PENDING_AT | PCI_MEMORY_BAR };
	uint32_t id = identity->vendor | (uint32_t)identity->device << 16;

	*function = (struct pci_function){ .capabilities_end = MSIX_CAPABILITY };
	set_config(function, PCI_VENDOR_ID, 4, id);
	set_config(function, PCI_SUBSYSTEM_VENDOR_ID, 4, id);
	set_config(function, PCI_COMMAND, 2, PCI_COMMAND_IO | PCI_COMMAND_MEMORY);
	set_config(function, PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
	set_config(function, PCI_CLASS_REVISION, 4, identity->class << 8 | 1);
	set_config(function, PCI_BASE_ADDRESS_0, 4, PCI_MEMORY_START + slot * PCI_MEMORY_SIZE);
	set_config(function, PCI_BASE_ADDRESS_1, 4,
	           (PCI_PORTS_START + slot * PCI_PORTS) | PCI_BASE_ADDRESS_SPACE_IO);
	pci_add_capability(function, msix, sizeof(msix));
	for (unsigned int vector = 0; vector < PCI_MAX_VECTORS; vector++)
		function->vectors[vector].control = PCI_MSIX_ENTRY_CTRL_MASKBIT;
}

static void deliver_pending(struct vm *vm, struct pci_function *function)
{
	uint32_t control = get_config(function, MSIX_CONTROL, 2);

	if (!(control & PCI_MSIX_FLAGS_ENABLE) || control & PCI_MSIX_FLAGS_MASKALL)
		return;
	for (unsigned int vector = 0; function->pending >> vector; vector++) {
		const struct msix_entry *entry = &function->vectors[vector];
		struct kvm_msi message = { .address_lo = entry->address_low,
			                   .address_hi = entry->address_high,
			                   .data = entry->data };

		if (!(function->pending & 1U << vector) || entry->control & PCI_MSIX_ENTRY_CTRL_MASKBIT)
			continue;
		function->pending &= ~(1U << vector);
		/* This fails only if the guest has aimed the vector at no CPU. */
		ioctl(vm->fd, KVM_SIGNAL_MSI, &message);
	}
}

void pci_interrupt(struct vm *vm, struct pci_function *function, unsigned int vector)
{
	if (vector >= PCI_MAX_VECTORS || !(get_config(function, MSIX_CONTROL, 2) & PCI_MSIX_FLAGS_ENABLE))
		return;
	function->pending |= 1U << vector;
	deliver_pending(vm, function);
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

void pci_function_archive(struct pci_function *function, struct archive *archive)
{
	static const unsigned int words[] = { PCI_COMMAND, PCI_BASE_ADDRESS_0, PCI_BASE_ADDRESS_1,
		                              MSIX_CAPABILITY };

	static_assert(sizeof(function->vectors) == 6 * 16, "the saved format has six vectors");
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		uint32_t whole = get_config(function, words[i], 4), mask = writable_bits(words[i]),
			 bits = whole & mask;

		archive_field(archive, bits);
		if (archive_expect(archive, !(bits & ~mask), "PCI register"))
			set_config(function, words[i], 4, (whole & ~mask) | bits);
	}
	archive_field(archive, function->vectors);
	archive_field(archive, function->pending);
	archive_expect(archive, !(function->pending >> PCI_MAX_VECTORS), "pending interrupt");
}

/* Returns -1 unless the address register names function 0 of a slot on bus 0. */
static int selected_slot(const struct vm *vm)
{
	uint32_t address = vm->devices.pci_address;

	return address & CONFIG_ENABLED && !(address & 0xff0700) ? (int)(address >> 11 & 0x1f) : -1;
}

static struct pci_function *selected_function(const struct vm *vm)
{
	int slot = selected_slot(vm);

	return slot > 0 && (size_t)slot <= vm->virtio.count ? &vm->virtio.devices[slot - 1]->pci : NULL;
}

static uint64_t read_config(struct vm *vm, const struct access *access)
{
	const struct pci_function *function = selected_function(vm);
	unsigned int word = vm->devices.pci_address & 0xfc;
	uint32_t value = UINT32_MAX;

	if (function)
		value = get_config(function, word, 4);
	else if (selected_slot(vm) == 0)
		value = word == PCI_VENDOR_ID        ? HOST_BRIDGE_ID
		        : word == PCI_CLASS_REVISION ? HOST_BRIDGE_CLASS
		                                     : 0;
	return value >> 8 * access->offset;
}

static void write_config(struct vm *vm, const struct access *access, uint64_t value)
{
	struct pci_function *function = selected_function(vm);
	unsigned int word = vm->devices.pci_address & 0xfc, shift = 8 * access->offset;
	uint32_t mask = writable_bits(word) & ((UINT64_C(1) << 8 * MIN(access->size, 4)) - 1) << shift;

	if (!function)
		return;
	set_config(function, word, 4, (get_config(function, word, 4) & ~mask) | (value << shift & mask));
	deliver_pending(vm, function);
}

static uint64_t read_address(struct vm *vm, const struct access *access)
{
	return access->size == 4 ? vm->devices.pci_address : UINT64_MAX;
}

static void write_address(struct vm *vm, const struct access *access, uint64_t value)
{
	if (access->size == 4)
		vm->devices.pci_address = value;
}

/* The range's unit is the BAR's number. On a hit, `*offset` is from the BAR's start. */
static struct virtio *decode(const struct vm *vm, const struct access *access, uint64_t *offset)
{
	bool memory = access->unit == PCI_MEMORY_BAR;
	uint64_t address = (memory ? PCI_MEMORY_START : PCI_PORTS_START) + access->offset;
	unsigned int bar = memory ? PCI_BASE_ADDRESS_0 : PCI_BASE_ADDRESS_1;

	for (size_t i = 0; i < vm->virtio.count; i++) {
		const struct pci_function *function = &vm->virtio.devices[i]->pci;

		*offset = address - (get_config(function, bar, 4) & writable_bits(bar));
		if (*offset < (memory ? PCI_MEMORY_SIZE : PCI_PORTS) &&
		    get_config(function, PCI_COMMAND, 2) & (memory ? PCI_COMMAND_MEMORY : PCI_COMMAND_IO))
			return vm->virtio.devices[i];
	}
	return NULL;
}

static void *msix_table_at(struct pci_function *function, uint64_t offset, unsigned int size)
{
	offset -= PCI_MSIX_TABLE_AT;
	return offset <= sizeof(function->vectors) - size ? (char *)function->vectors + offset : NULL;
}

static uint64_t read_bar(struct vm *vm, const struct access *access)
{
	uint64_t offset, value = 0;
	struct virtio *device = decode(vm, access, &offset);
	const void *entry;

	if (!device || access->unit == PCI_PORT_BAR)
		return UINT64_MAX;
	if (offset < PCI_MSIX_TABLE_AT)
		return transport_read(device, offset, access->size);
	entry = msix_table_at(&device->pci, offset, access->size);
	if (entry)
		memcpy(&value, entry, access->size);
	return offset == PCI_MSIX_PENDING_AT ? device->pci.pending : value;
}

static void write_bar(struct vm *vm, const struct access *access, uint64_t value)
{
	uint64_t offset;
	struct virtio *device = decode(vm, access, &offset);
	void *entry;

	if (!device)
		return;
	if (access->unit == PCI_PORT_BAR) {
		transport_notify(vm, device, value);
	} else if (offset < PCI_MSIX_TABLE_AT) {
		transport_write(vm, device, offset, access->size, value);
	} else if ((entry = msix_table_at(&device->pci, offset, access->size))) {
		memcpy(entry, &value, access->size);
		deliver_pending(vm, &device->pci);
	}
}

const struct device pci_device = {
	.attach = attach_nothing,
	.ranges =
		(const struct io_range[]){
			{ SPACE_PORT, PCI_PORTS_START, PCI_PORTS_SIZE, read_bar, write_bar, PCI_PORT_BAR },
			{ SPACE_MEMORY, PCI_MEMORY_START, PCI_MEMORY_WINDOW, read_bar, write_bar,
	                  PCI_MEMORY_BAR },
			{ SPACE_PORT, PCI_ADDRESS_PORT, 1, read_address, write_address, 0 },
			{ SPACE_PORT, PCI_DATA_PORT, 4, read_config, write_config, 0 },
			{ 0 },
		},
};
