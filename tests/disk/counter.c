/*
 * A bare-metal guest that keeps counters both in RAM and on disks. It needs three disks and no other virtio
 * device: a read-only one, and two of 32 MiB. It takes commands as the puppet does, and obeys the puppet's
 * too.
 *
 *   N+   adds one to counter N
 *   N-   zeroes counter N, with a write-zeroes request
 *   N*   prints "busy N", and then writes and checks until the next input
 *   N?   prints "state N", the faults found, the read-only disk's first word, and each counter's two copies
 */
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <stdbool.h>

/* NOLINTNEXTLINE(bugprone-suspicious-include) */
#include "../puppet/puppet.c"

enum { DISKS = 3, COUNTERS = 4, CELLS = 32, QUEUE = 4, NEXT = 1, WRITE = 2, NO_INTERRUPT = 1 };
enum { BAR_SIZE = 0x2000, NOTIFY_SIZE = 0x10 };

struct queue {
	struct {
		uint64_t address;
		uint32_t size;
		uint16_t flags, next;
	} descriptors[QUEUE];
	uint16_t available_flags, available, heads[QUEUE + 2];
	uint16_t used_flags, used;
	uint32_t results[2 * QUEUE + 1];
} __attribute__((aligned(4096)));

static volatile struct queue queues[DISKS];

/* Only the monitor writes to `incoming`, so that nothing else marks its page dirty. */
static volatile uint32_t outgoing[1024] __attribute__((aligned(4096))),
	incoming[1024] __attribute__((aligned(4096)));
static uint32_t faults, ticks, last_read;

static void start_disk(unsigned int disk)
{
	volatile struct virtio_pci_common_cfg *common = (void *)(uint64_t)(BARS + (disk + 1) * BAR_SIZE);
	const uint8_t agreed =
		VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER | VIRTIO_CONFIG_S_FEATURES_OK;

	queues[disk].available_flags = NO_INTERRUPT;
	common->guest_feature = 1 << VIRTIO_BLK_F_FLUSH;
	common->guest_feature_select = 1;
	common->guest_feature = 1 << (VIRTIO_F_VERSION_1 - 32);
	common->device_status = agreed;
	common->queue_size = QUEUE;
	common->queue_desc_lo = (uint64_t)queues[disk].descriptors;
	common->queue_avail_lo = (uint64_t)&queues[disk].available_flags;
	common->queue_used_lo = (uint64_t)&queues[disk].used_flags;
	common->queue_enable = 1;
	common->device_status = agreed | VIRTIO_CONFIG_S_DRIVER_OK;
}

static void describe(volatile struct queue *queue, uint16_t at, volatile void *buffer, uint32_t size,
                     uint16_t flags)
{
	queue->descriptors[at].address = (uint64_t)buffer;
	queue->descriptors[at].size = size;
	queue->descriptors[at].flags = flags;
	queue->descriptors[at].next = at + 1;
}

static void request(unsigned int disk, uint32_t type, uint64_t sector, volatile void *data, uint32_t size)
{
	static volatile struct virtio_blk_outhdr header;
	static volatile uint8_t status;
	volatile struct queue *queue = &queues[disk];

	header.type = type;
	header.sector = sector;
	status = 0xff;
	describe(queue, 0, &header, sizeof(header), NEXT);
	describe(queue, 1, data, size, type == VIRTIO_BLK_T_IN ? NEXT | WRITE : NEXT);
	describe(queue, 2, &status, 1, WRITE);
	queue->available++;
	out32(NOTIFY_PORTS + (disk + 1) * NOTIFY_SIZE, 0);
	while (queue->used != queue->available)
		relax();
	relax();
	faults += status != VIRTIO_BLK_S_OK;
}

static uint32_t read_sector(unsigned int disk, uint64_t sector)
{
	faults += incoming[0] != last_read;
	request(disk, VIRTIO_BLK_T_IN, sector, incoming, 512);
	faults += incoming[0] != incoming[127];
	return last_read = incoming[0];
}

/* The counters are the first cells, and busy work has the rest. Each has a page, and a sector. */
static volatile uint32_t *in_ram(uint32_t cell)
{
	return (volatile uint32_t *)(SPARE_RAM + cell * 0x21000);
}

static unsigned int disk_of(uint32_t cell)
{
	return 1 + cell % 2;
}

static uint64_t sector_of(uint32_t cell)
{
	return cell * 1777;
}

static uint32_t on_disk(uint32_t cell)
{
	return read_sector(disk_of(cell), sector_of(cell));
}

static void set(uint32_t cell, uint32_t value)
{
	*in_ram(cell) = outgoing[0] = outgoing[127] = value;
	request(disk_of(cell), VIRTIO_BLK_T_OUT, sector_of(cell), outgoing, 512);
}

static void zero(uint32_t cell)
{
	static volatile struct virtio_blk_discard_write_zeroes range = { .num_sectors = 1 };

	range.sector = sector_of(cell);
	*in_ram(cell) = 0;
	request(disk_of(cell), VIRTIO_BLK_T_WRITE_ZEROES, 0, &range, sizeof(range));
}

/* Tick T is the last to have written to cell T % CELLS, unless that was a whole round ago. */
static void check_tick(uint32_t tick)
{
	uint32_t cell = COUNTERS + tick % CELLS, expected = tick < CELLS ? 0 : tick;

	faults += *in_ram(cell) != expected || on_disk(cell) != expected;
}

static void keep_busy(void)
{
	for (; !(in(CONSOLE + UART_LSR) & UART_LSR_DR); ticks++) {
		check_tick(ticks);
		set(COUNTERS + ticks % CELLS, ticks + CELLS);
	}
}

static void print_number(uint32_t number)
{
	uint32_t unit = 1;

	while (number / unit >= 10)
		unit *= 10;
	out(CONSOLE, ' ');
	for (; unit; unit /= 10)
		out(CONSOLE, '0' + number / unit % 10);
}

static void print_state(uint32_t question)
{
	for (uint32_t i = 0; i < CELLS; i++)
		check_tick(ticks + i);
	print(CONSOLE, "state");
	print_number(question);
	print_number(faults);
	print_number(read_sector(0, 0));
	for (uint32_t cell = 0; cell < COUNTERS; cell++) {
		print_number(*in_ram(cell));
		print_number(on_disk(cell));
	}
	print(CONSOLE, "\n");
}

static void perform(uint8_t command, uint32_t n)
{
	if (command == '+') {
		set(n, *in_ram(n) + 1);
	} else if (command == '-') {
		zero(n);
	} else if (command == '*') {
		report("busy", n);
		keep_busy();
	} else if (command == '?') {
		print_state(n);
	} else {
		obey(command, n);
	}
}

ENTRY void count(void)
{
	enable_input_interrupt();
	for (unsigned int disk = 0; disk < DISKS; disk++)
		start_disk(disk);
	print(CONSOLE, "ready\n");
	for (;;) {
		uint32_t argument = 0;
		uint8_t key;

		while ((key = receive(CONSOLE)) >= '0' && key <= '9')
			argument = argument * 10 + key - '0';
		perform(key, argument);
	}
}
