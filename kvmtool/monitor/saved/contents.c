#include "monitor/saved/contents.h"

#include "base/util.h"
#include "core/pagemap.h"
#include "devices/disk/contents.h"
#include "monitor/monitor.h"

enum { WORD_BITS = 64 };

struct copying {
	contents_sink *sink;
	void *context;
	const char *ram;

	/* Adjacent pages that the sink is yet to have */
	uint64_t start, end;
	bool zero;
};

static int flush(struct copying *copying, struct error *error)
{
	uint64_t start = copying->start;

	if (start == copying->end)
		return 0;
	copying->start = copying->end;
	return copying->sink(copying->context, SECTION_RAM, start,
	                     copying->zero ? NULL : copying->ram + start, copying->end - start, error);
}

static int add_page(struct copying *copying, uint64_t at, bool zero, struct error *error)
{
	if (at != copying->end || zero != copying->zero || at % HUGE_PAGE_SIZE == 0) {
		if (flush(copying, error) < 0)
			return -1;
		copying->start = at;
		copying->zero = zero;
	}
	copying->end = at + host_page();
	return 0;
}

/* Reading a page that was never written would allocate it, in a template's file for as long as that lasts. */
static int copy_chunk(struct copying *copying, const struct ram *ram, int pagemap, uint64_t at,
                      struct error *error)
{
	size_t count = MIN(ram_size(ram) - at, HUGE_PAGE_SIZE) / host_page(), known = 0;
	uint64_t entries[HUGE_PAGE_SIZE / GUEST_PAGE];

	if (ram->holes ? ram->holes[at / HUGE_PAGE_SIZE] : !ram->hugetlbfs)
		known = pagemap_read(pagemap, copying->ram + at, entries, count);
	for (size_t i = 0; i < count; i++, at += host_page()) {
		bool untouched = i < known && !(entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED));

		if (!untouched && !is_zero(copying->ram + at, host_page()) &&
		    add_page(copying, at, false, error) < 0)
			return -1;
	}
	return 0;
}

static int pass_disk_on(void *context, size_t disk, uint64_t at, const void *bytes, size_t size,
                        struct error *error)
{
	const struct copying *copying = context;

	return copying->sink(copying->context, SECTION_DISK + disk, at, bytes, size, error);
}

void contents_measure(const struct monitor *monitor, struct layout *layout)
{
	layout->size[SECTION_RAM] = ram_size(&monitor->vm.ram);
	disks_writable_sizes(&monitor->machine.virtio, &layout->size[SECTION_DISK]);
}

int contents_copy_all(const struct monitor *monitor, contents_sink *sink, void *context, struct error *error)
{
	struct copying copying = { .sink = sink,
		                   .context = context,
		                   .ram = (char *)monitor->vm.ram.regions[0].host };
	int pagemap = member_open_pagemap(&monitor->member), result = 0;

	for (uint64_t at = 0; at < ram_size(&monitor->vm.ram) && result == 0; at += HUGE_PAGE_SIZE)
		result = copy_chunk(&copying, &monitor->vm.ram, pagemap, at, error);
	fd_close(&pagemap);
	if (result < 0 || flush(&copying, error) < 0)
		return -1;
	return disks_copy_all(&monitor->machine.virtio, pass_disk_on, &copying, error);
}

int contents_copy_changes(const struct monitor *monitor, const uint64_t *dirty, contents_sink *sink,
                          void *context, struct error *error)
{
	struct copying copying = { .sink = sink,
		                   .context = context,
		                   .ram = (char *)monitor->vm.ram.regions[0].host };
	uint64_t words = howmany(ram_size(&monitor->vm.ram) / host_page(), WORD_BITS);

	for (uint64_t word = 0; word < words; word++) {
		for (uint64_t bits = dirty[word]; bits; bits &= bits - 1) {
			uint64_t at = (word * WORD_BITS + __builtin_ctzll(bits)) * host_page();

			if (add_page(&copying, at, is_zero(copying.ram + at, host_page()), error) < 0)
				return -1;
		}
	}
	if (flush(&copying, error) < 0)
		return -1;
	return disks_copy_changes(&monitor->machine.virtio, pass_disk_on, &copying, error);
}
