#include "driver.h"

#include <linux/pci_regs.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <linux/virtio_ring.h>
#include <string.h>

#include "base/util.h"
#include "kvm.h"
#include "monitor/monitor.h"
#include "platform/pc/layout.h"
#include "protocol/fork_port_abi.h"

/* A queue has a page for its rings. Each of a few chains has a place for its table and its bytes. */
enum { RINGS = 0x20000, AVAILABLE_AT = 0x400, USED_AT = 0x600, QUEUE_SIZE = 64 };
enum { CHAINS = 0x60000, CHAIN_SPACE = 0x2000, CHAIN_PLACES = 32, TABLE_SIZE = 0x100 };
enum { NO_NOTIFY = 1, INDIRECT = 2, AT_RAM_END = 4, CUT_SHIFT = 3 };
enum { WRITES = 8, ON_SECOND_VCPU = 16, REPEATS_SHIFT = 6 };

static void exit_for(struct vcpu *vcpu, uint64_t address, unsigned int size, uint8_t how, uint64_t *value)
{
	struct kvm_run *run = vcpu->run;
	void *data = run->mmio.data;

	if (address > UINT16_MAX) {
		run->exit_reason = KVM_EXIT_MMIO;
		run->mmio = (typeof(run->mmio)){ .phys_addr = address,
			                         .len = size,
			                         .is_write = !!(how & WRITES) };
	} else {
		run->exit_reason = KVM_EXIT_IO;
		run->io = (typeof(run->io)){ !!(how & WRITES), size == 1 || size == 2 ? size : 4, address,
			                     1 + (how >> REPEATS_SHIFT), GUEST_PAGE };
		data = (char *)run + GUEST_PAGE;
	}
	memcpy(data, value, sizeof(*value));
	vcpus_serve_stop(container_of(vcpu->vm, struct monitor, vm), vcpu, 0);
	memcpy(value, data, sizeof(*value));
}

static void put(struct monitor *monitor, uint64_t address, unsigned int size, uint64_t value)
{
	exit_for(monitor->vm.vcpus, address, size, WRITES, &value);
}

static uint32_t get(struct monitor *monitor, uint64_t address)
{
	uint64_t value = 0;

	exit_for(monitor->vm.vcpus, address, sizeof(uint32_t), 0, &value);
	return value;
}

static void store(struct monitor *monitor, uint64_t address, const void *bytes, size_t size)
{
	void *host = ram_to_write(&monitor->vm.ram, address, size);

	if (host)
		memcpy(host, bytes, size);
}

static uint64_t registers_of(size_t device)
{
	return PCI_MEMORY_START + (device + 1) * PCI_MEMORY_SIZE;
}

static uint64_t doorbell_of(size_t device)
{
	return PCI_PORTS_START + (device + 1) * PCI_PORTS;
}

static uint32_t config_address(size_t device, unsigned int offset)
{
	return 1U << 31 | (device + 1) << 11 | offset;
}

static void start_queue(struct monitor *monitor, size_t device, unsigned int queue, uint16_t size)
{
	const uint64_t common = registers_of(device), rings = RINGS + (device * 4 + queue) * GUEST_PAGE;

	store(monitor, rings + AVAILABLE_AT, &(uint32_t){ 0 }, sizeof(uint32_t));
	put(monitor, common + PCI_MSIX_TABLE_AT + queue * sizeof(struct msix_entry) + PCI_MSIX_ENTRY_DATA, 8,
	    0x30);
	put(monitor, common + VIRTIO_PCI_COMMON_Q_SELECT, 2, queue);
	put(monitor, common + VIRTIO_PCI_COMMON_Q_SIZE, 4, size);
	put(monitor, common + VIRTIO_PCI_COMMON_Q_MSIX, 2, queue);
	put(monitor, common + VIRTIO_PCI_COMMON_Q_DESCLO, 8, rings);
	put(monitor, common + VIRTIO_PCI_COMMON_Q_AVAILLO, 8, rings + AVAILABLE_AT);
	put(monitor, common + VIRTIO_PCI_COMMON_Q_USEDLO, 8, rings + USED_AT);
	put(monitor, common + VIRTIO_PCI_COMMON_Q_ENABLE, 2, 1);
}

static void start_device(struct monitor *monitor, size_t device, uint32_t unwanted, uint16_t queue_size)
{
	const uint64_t common = registers_of(device);

	put(monitor, PCI_ADDRESS_PORT, 4, config_address(device, PCI_STD_HEADER_SIZEOF));
	put(monitor, PCI_DATA_PORT + PCI_MSIX_FLAGS, 2, PCI_MSIX_FLAGS_ENABLE);
	put(monitor, common + VIRTIO_PCI_COMMON_STATUS, 1, 0);
	for (uint32_t half = 0; half < 2; half++) {
		put(monitor, common + VIRTIO_PCI_COMMON_DFSELECT, 4, half);
		put(monitor, common + VIRTIO_PCI_COMMON_GFSELECT, 4, half);
		put(monitor, common + VIRTIO_PCI_COMMON_GF, 4,
		    get(monitor, common + VIRTIO_PCI_COMMON_DF) & ~(half ? 0 : unwanted));
	}
	for (unsigned int queue = 0; queue < monitor->machine.virtio.devices[device]->type->queue_count;
	     queue++)
		start_queue(monitor, device, queue, queue_size);
	put(monitor, common + VIRTIO_PCI_COMMON_STATUS, 1,
	    VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

void driver_start_all(struct monitor *monitor)
{
	for (size_t device = 0; device < monitor->machine.virtio.count; device++) {
		start_device(monitor, device, 0, QUEUE_SIZE);
		require(virtio_is_driven(monitor->machine.virtio.devices[device]));
	}
}

static size_t take_device(const struct monitor *monitor, struct feed *input)
{
	return input8(input) % MAX(monitor->machine.virtio.count, 1);
}

void driver_restart(struct monitor *monitor, struct feed *input)
{
	size_t device = take_device(monitor, input);
	uint32_t unwanted = input32(input);
	uint16_t size = QUEUE_SIZE >> input8(input) % 7;

	if (monitor->machine.virtio.count)
		start_device(monitor, device, unwanted, size);
}

void driver_access(struct monitor *monitor, struct feed *input)
{
	const size_t device = take_device(monitor, input);
	const struct {
		uint64_t base, size;
	} places[] = {
		{ registers_of(device), 0x40 },
		{ registers_of(device) + 0x100, 0x200 },
		{ registers_of(device) + PCI_MSIX_TABLE_AT, 0x80 },
		{ registers_of(device), PCI_MEMORY_SIZE },
		{ doorbell_of(device), 1 },
		{ PCI_DATA_PORT, 4 },
		{ PCI_ADDRESS_PORT, 2 },
		{ IOAPIC_ADDRESS, 0x50 },
		{ UART0_PORT, 8 },
		{ UART1_PORT, 8 },
		{ CMOS_PORT, 2 },
		{ CLASSIC_PORT, 12 },
		{ 0, 0x10000 },
	};
	const size_t place = input8(input) % ARRAY_SIZE(places);
	const uint16_t offset = input16(input);
	const uint8_t how = input8(input);
	const unsigned int size = how % 8 + 1;
	uint64_t value = how & WRITES ? input_number(input, size) : 0;

	if (places[place].base == PCI_DATA_PORT && offset <= UINT8_MAX)
		put(monitor, PCI_ADDRESS_PORT, 4, config_address(device, offset));
	exit_for(&monitor->vm.vcpus[how & ON_SECOND_VCPU && monitor->vm.vcpu_count > 1],
	         places[place].base + offset % places[place].size, size, how, &value);
}

void driver_request(struct monitor *monitor, struct feed *input)
{
	struct kvm_regs registers = { .rax = input8(input) };

	registers.rcx = input32(input);
	kvm_set_registers(&registers);
	if (registers.rax == REQUEST_FORK && registers.rcx == 1)
		fuzz_set_next_fork(0);
	get(monitor, REQUEST_PORT);
}

static const struct virtqueue *take_queue(struct monitor *monitor, size_t device, struct feed *input,
                                          unsigned int *index)
{
	static const struct virtqueue none = { .size = 1 };

	*index = input8(input);
	if (!monitor->machine.virtio.count)
		return &none;
	*index %= monitor->machine.virtio.devices[device]->type->queue_count;
	return &monitor->machine.virtio.devices[device]->state.queues[*index];
}

/* The bytes to be read, a number of further ones, and the room to write. Each side is cut in two. */
static size_t describe_buffers(struct monitor *monitor, struct feed *input, uint8_t shape, uint64_t at,
                               struct vring_desc *buffers)
{
	const struct feed bytes = input_piece(input);
	const uint32_t more = input8(input) * 512, room = input16(input);
	const uint32_t sizes[] = { bytes.size + more, room }, cut = shape >> CUT_SHIFT;
	size_t count = 0;

	for (uint16_t side = 0; side < 2; at += sizes[side++]) {
		const uint16_t flags = side ? VRING_DESC_F_WRITE : 0;
		const uint32_t first = cut ? MIN(cut, sizes[side]) : 0;

		if (shape & AT_RAM_END)
			at = monitor->vm.ram.regions[0].size - sizes[side];
		if (!side)
			store(monitor, at, bytes.bytes, bytes.size);
		if (first)
			buffers[count++] = (struct vring_desc){ at, first, flags, 0 };
		if (first < sizes[side] || (side && !count))
			buffers[count++] = (struct vring_desc){ at + first, sizes[side] - first, flags, 0 };
	}
	return count;
}

static void link_and_store(struct monitor *monitor, uint64_t table, size_t entries, size_t head,
                           struct vring_desc *buffers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		buffers[i].flags |= i + 1 < count ? VRING_DESC_F_NEXT : 0;
		buffers[i].next = (head + i + 1) % entries;
		store(monitor, table + (head + i) % entries * sizeof(*buffers), &buffers[i],
		      sizeof(*buffers));
	}
}

void driver_offer(struct monitor *monitor, struct feed *input)
{
	const size_t device = take_device(monitor, input);
	unsigned int index;
	const struct virtqueue *queue = take_queue(monitor, device, input, &index);
	const void *counter = ram_at(&monitor->vm.ram, queue->available + sizeof(uint16_t), sizeof(uint16_t));
	const uint8_t shape = input8(input);
	struct vring_desc buffers[4];
	uint16_t offered = 0, head;
	uint64_t place;
	size_t count;

	if (counter)
		memcpy(&offered, counter, sizeof(offered));
	head = offered * ARRAY_SIZE(buffers) % queue->size;
	place = CHAINS + (offered + index * 16) % CHAIN_PLACES * CHAIN_SPACE;
	count = describe_buffers(monitor, input, shape, place + TABLE_SIZE, buffers);
	if (shape & INDIRECT) {
		link_and_store(monitor, place, count, 0, buffers, count);
		buffers[0] = (struct vring_desc){ place, count * sizeof(*buffers), VRING_DESC_F_INDIRECT, 0 };
		count = 1;
	}
	link_and_store(monitor, queue->descriptors, queue->size, head, buffers, count);
	store(monitor, queue->available + (2 + offered % queue->size) * sizeof(head), &head, sizeof(head));
	store(monitor, queue->available + sizeof(offered), &(uint16_t){ offered + 1 }, sizeof(offered));
	if (!(shape & NO_NOTIFY))
		put(monitor, doorbell_of(device), 2, index);
}

void driver_poke(struct monitor *monitor, struct feed *input)
{
	unsigned int index;
	const struct virtqueue *queue = take_queue(monitor, take_device(monitor, input), input, &index);
	const uint64_t places[] = { queue->descriptors, queue->available, queue->used, CHAINS };
	uint64_t address = places[input8(input) % ARRAY_SIZE(places)];
	struct feed bytes;

	address += input16(input);
	bytes = input_take(input, input8(input) % 33);
	store(monitor, address, bytes.bytes, bytes.size);
}
