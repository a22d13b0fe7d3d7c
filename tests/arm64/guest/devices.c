/* The monitor's own devices. */
#include <linux/pci_regs.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>

#include "guest.h"
#include "protocol/fork_port_abi.h"

/* The entropy device, in slot 1, where the monitor has put it. */
enum {
	CONFIG = PCI_CONFIG_ADDRESS + 0x8000,
	REGISTERS = PCI_MEMORY_ADDRESS + 0x2000,
	MSIX_TABLE = REGISTERS + 0x1000,
	NOTIFY = PCI_PORTS_ADDRESS + PCI_FIRST_PORT + 16,
	GITS_TRANSLATER = GIC_ITS_ADDRESS + 0x10040,
};
enum { DESCRIPTOR_WRITABLE = 2, READY = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK };

static struct {
	uint64_t address;
	uint32_t size, flags;
	uint16_t available[4];
	uint32_t used[4];
	uint64_t bytes;
} queue __attribute__((aligned(16)));

/* The argument's low byte is the request's own, and the rest says which. */
uint64_t request(uint64_t argument)
{
	register uint32_t w0 __asm__("w0") = argument >> 8, w1 __asm__("w1") = argument & 0xff;

	__asm__ volatile("ldr w0, [%2]"
	                 : "+r"(w0)
	                 : "r"(w1), "r"((uint64_t)FORK_PAGE_ADDRESS + FORK_PAGE_REQUEST)
	                 : "memory");
	return w0;
}

uint64_t read_vmgenid(uint64_t digest)
{
	const volatile uint64_t *id = (const uint64_t *)VMGENID_ADDRESS;

	return fold(fold(digest, id[0]), id[1]);
}

uint64_t read_clock(uint64_t unused)
{
	return unused + read32(RTC_ADDRESS);
}

/* Until there is input, makes writes that the monitor counts in its log. Answers how many there have been. */
uint64_t count_accesses(uint64_t unused)
{
	static uint64_t count;

	while (!input_waits())
		for (int i = 0; i < 16; i++, count++)
			write32(FORK_PAGE_ADDRESS + FORK_PAGE_CLASSIC, CLASSIC_TIMER_RESET);
	return unused + count;
}

uint64_t panic(uint64_t unused)
{
	write32(PVPANIC_ADDRESS, 1);
	return unused;
}

uint64_t load_pair(uint64_t value)
{
	__asm__ volatile("ldp %0, xzr, [%1]" : "=r"(value) : "r"((uint64_t)FORK_PAGE_ADDRESS));
	return value;
}

static void start_device(void)
{
	queue.address = (uintptr_t)&queue.bytes;
	queue.size = sizeof(queue.bytes);
	queue.flags = DESCRIPTOR_WRITABLE;
	write32(CONFIG + PCI_STD_HEADER_SIZEOF, (uint32_t)PCI_MSIX_FLAGS_ENABLE << 16);
	write64(MSIX_TABLE + PCI_MSIX_ENTRY_LOWER_ADDR, GITS_TRANSLATER);
	write32(MSIX_TABLE + PCI_MSIX_ENTRY_VECTOR_CTRL, 0);
	write32(REGISTERS + VIRTIO_PCI_COMMON_GFSELECT, 1);
	write32(REGISTERS + VIRTIO_PCI_COMMON_GF, 1);
	write32(REGISTERS + VIRTIO_PCI_COMMON_Q_SIZE, 1);
	write64(REGISTERS + VIRTIO_PCI_COMMON_Q_DESCLO, (uintptr_t)&queue);
	write64(REGISTERS + VIRTIO_PCI_COMMON_Q_AVAILLO, (uintptr_t)queue.available);
	write64(REGISTERS + VIRTIO_PCI_COMMON_Q_USEDLO, (uintptr_t)queue.used);
	__asm__ volatile("strh wzr, [%0]" : : "r"((uint64_t)REGISTERS + VIRTIO_PCI_COMMON_Q_MSIX));
	write32(REGISTERS + VIRTIO_PCI_COMMON_Q_ENABLE, 1);
	write32(REGISTERS + VIRTIO_PCI_COMMON_STATUS, READY);
}

/* Has the device fill a buffer, and send that event to the ITS. Answers with the bytes. */
uint64_t raise_by_device(uint64_t event)
{
	if (!queue.address)
		start_device();
	write32(MSIX_TABLE + PCI_MSIX_ENTRY_DATA, event);
	queue.available[1]++;
	write32(NOTIFY, 0);
	return *(volatile uint64_t *)&queue.bytes;
}
