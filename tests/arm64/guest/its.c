/* The ITS, with one device: that in PCI slot 1. Its event N is interrupt 8192 + N, on vCPU N % 2. */
#include "guest.h"

#define TABLE(name, type, count) static type name[count] __attribute__((aligned(0x10000)))
#define VALID (1UL << 63)

enum { GITS_CTLR = 0, GITS_CBASER = 0x80, GITS_CWRITER = 0x88, GITS_CREADR = 0x90, GITS_BASER = 0x100 };
enum { GICR_CTLR = 0, GICR_PROPBASER = 0x70, GICR_PENDBASER = 0x78, ID_BITS = 14, PAGES_OF_64K = 2 << 8 };
enum { INT = 0x3, MAPD = 0x8, MAPC = 0x9, MAPTI = 0xa, DISCARD = 0xf };
enum {
	DEVICE = 1 << 3,
	EVENT_BITS = 4,
	FIRST_LPI = 8192,
	ENABLED_AT_0X40 = 0x43,
	LPI_CPUS = 2,
	QUEUE_WORDS = 512
};

TABLE(properties, uint8_t, 0x10000);
TABLE(pending, uint8_t, LPI_CPUS * 0x10000);
TABLE(devices, uint64_t, 0x2000);
TABLE(collections, uint64_t, 0x2000);
TABLE(events, uint64_t, 0x2000);
TABLE(queue, uint64_t, QUEUE_WORDS);

static unsigned int queued;

static uint64_t order(uint64_t kind, uint64_t second, uint64_t third)
{
	queue[queued] = kind | (uint64_t)DEVICE << 32;
	queue[queued + 1] = second;
	queue[queued + 2] = third;
	queued = (queued + 4) % QUEUE_WORDS;
	write64(GIC_ITS_ADDRESS + GITS_CWRITER, queued * sizeof(*queue));
	return read32(GIC_ITS_ADDRESS + GITS_CREADR) == queued * sizeof(*queue);
}

/* Each of these answers whether the ITS has taken its order. */
uint64_t its_start(uint64_t unused)
{
	for (uint64_t cpu = 0; cpu < LPI_CPUS; cpu++) {
		const uint64_t redistributor = GIC_REDISTRIBUTORS_ADDRESS + cpu * GIC_REDISTRIBUTOR_SIZE;

		write64(redistributor + GICR_PROPBASER, (uintptr_t)properties | (ID_BITS - 1));
		write64(redistributor + GICR_PENDBASER, (uintptr_t)&pending[cpu * 0x10000]);
		write32(redistributor + GICR_CTLR, 1);
	}
	write64(GIC_ITS_ADDRESS + GITS_BASER, (uintptr_t)devices | PAGES_OF_64K | VALID);
	write64(GIC_ITS_ADDRESS + GITS_BASER + 8, (uintptr_t)collections | PAGES_OF_64K | VALID);
	write64(GIC_ITS_ADDRESS + GITS_CBASER, (uintptr_t)queue | VALID);
	write32(GIC_ITS_ADDRESS + GITS_CTLR, 1);
	for (uint64_t cpu = 0; cpu < LPI_CPUS; cpu++)
		order(MAPC, 0, cpu << 16 | cpu | VALID);
	return unused + order(MAPD, EVENT_BITS - 1, (uintptr_t)events | VALID);
}

uint64_t its_map(uint64_t event)
{
	properties[event] = ENABLED_AT_0X40;
	return order(MAPTI, event | (FIRST_LPI + event) << 32, event % LPI_CPUS);
}

uint64_t its_discard(uint64_t event)
{
	return order(DISCARD, event, 0);
}

uint64_t its_raise(uint64_t event)
{
	return order(INT, event, 0);
}
