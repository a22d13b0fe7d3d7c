/*
 * A bare-metal guest that rewrites 16 MiB of RAM and 8 MiB of its first disk for ever, and checks that each
 * place holds what the sweep before left there. Any key makes it finish a whole new sweep and report.
 */
#include <linux/serial_reg.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <stdint.h>
#include <stdnoreturn.h>

#include "bare_metal.h"

#define DEVICE ((volatile struct virtio_pci_common_cfg *)(BARS + 0x2000UL))
#define PAGES ((volatile uint64_t(*)[PAGE_WORDS])(RAM + 0x400000UL))
#define READ_BACK ((volatile uint64_t(*)[BLOCK_WORDS])(RAM + 0x1400000UL))

enum { NOTIFY_PORT = NOTIFY_PORTS + 0x10, QUEUE = 4, NEXT = 1, WRITABLE = 2 };
enum { PAGE_WORDS = 512, BLOCK_WORDS = 32 * PAGE_WORDS, BLOCKS = 64, PAGES_PER_BLOCK = 64 };

static volatile _Alignas(16) struct {
	uint64_t address;
	uint32_t size;
	uint16_t flags, next;
} descriptors[QUEUE];
static volatile _Alignas(16) uint16_t available[3 + QUEUE], used[3 + 4 * QUEUE];
static volatile uint64_t outgoing[BLOCK_WORDS];
static uint64_t wrong;

static void print(const char *text)
{
	while (*text)
		out(CONSOLE, *text++);
}

static void set_up_disk(void)
{
	DEVICE->guest_feature_select = 1;
	DEVICE->guest_feature = 1 << (VIRTIO_F_VERSION_1 - 32);
	DEVICE->device_status = VIRTIO_CONFIG_S_FEATURES_OK;
	DEVICE->queue_size = QUEUE;
	DEVICE->queue_desc_lo = (uintptr_t)descriptors;
	DEVICE->queue_avail_lo = (uintptr_t)available;
	DEVICE->queue_used_lo = (uintptr_t)used;
	DEVICE->queue_enable = 1;
	DEVICE->device_status = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
}

static void describe(unsigned int index, const volatile void *bytes, uint32_t size, uint16_t flags)
{
	descriptors[index].address = (uintptr_t)bytes;
	descriptors[index].size = size;
	descriptors[index].flags = flags;
	descriptors[index].next = index + 1;
}

static void transfer(uint32_t type, uint64_t block, volatile uint64_t *words)
{
	static volatile struct virtio_blk_outhdr header;
	static volatile uint8_t status;

	header.type = type;
	header.sector = block * sizeof(outgoing) / 512;
	status = VIRTIO_BLK_S_IOERR;
	describe(0, &header, sizeof(header), NEXT);
	describe(1, words, sizeof(outgoing), type == VIRTIO_BLK_T_IN ? NEXT | WRITABLE : NEXT);
	describe(2, &status, 1, WRITABLE);
	available[1]++;
	out32(NOTIFY_PORT, 0);
	while (used[1] != available[1])
		continue;
	relax();
	wrong += status != VIRTIO_BLK_S_OK;
}

/* Each place is all zeroes in one sweep of three. */
static uint64_t mark(int64_t sweep, uint64_t place)
{
	return sweep <= 0 || (sweep + place) % 3 == 0 ? 0 : (uint64_t)sweep << 32 | place;
}

static void check(const volatile uint64_t *words, unsigned int count, uint64_t expected)
{
	for (unsigned int i = 0; i < count; i += PAGE_WORDS)
		wrong += words[i] != expected;
}

/* Only the monitor ever writes to READ_BACK. */
static void rewrite_block(int64_t sweep, uint64_t block)
{
	check(READ_BACK[block], BLOCK_WORDS, mark(sweep - 2, block));
	transfer(VIRTIO_BLK_T_IN, block, READ_BACK[block]);
	check(READ_BACK[block], BLOCK_WORDS, mark(sweep - 1, block));
	for (unsigned int i = 0; i < BLOCK_WORDS; i += PAGE_WORDS)
		outgoing[i] = mark(sweep, block);
	transfer(VIRTIO_BLK_T_OUT, block, outgoing);
}

ENTRY void start(void)
{
	set_up_disk();
	print("ready\n");
	for (int64_t sweep = 1;; sweep++) {
		uint8_t key = in(CONSOLE + UART_LSR) & UART_LSR_DR ? in(CONSOLE) : 0;

		for (uint64_t page = 0; page < (uint64_t)BLOCKS * PAGES_PER_BLOCK; page++) {
			check(PAGES[page], PAGE_WORDS, mark(sweep - 1, page));
			PAGES[page][0] = mark(sweep, page);
			if (page % PAGES_PER_BLOCK == 0)
				rewrite_block(sweep, page / PAGES_PER_BLOCK);
		}
		if (key)
			print(wrong ? "swept: wrong\n" : "swept: right\n");
	}
}
