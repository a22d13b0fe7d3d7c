#include "core/snapshot.h"

#include <string.h>
#include <sys/mman.h>

#include "base/util.h"

/* About how many pages can be compared in the time of one guest fault. */
enum { COMPARISONS_PER_FAULT = 8 };

enum { LINE_WORDS = 16 };

static void copy_page(struct snapshot *snapshot, const struct ram *ram, uint32_t page)
{
	const uint64_t size = host_page(), at = page * size;

	memcpy(snapshot->copies + at, ram->regions[0].host + at, size);
	bit_set(snapshot->copied, page);
}

static void copy_all_pages(struct snapshot *snapshot, const struct ram *ram)
{
	for (uint64_t page = 0; page < ram_size(ram) / host_page(); page++) {
		if (is_zero(ram->regions[0].host + page * host_page(), host_page()))
			bit_set(snapshot->copied, page);
		else
			copy_page(snapshot, ram, page);
	}
}

static void copy_cpus(struct snapshot *snapshot, const struct vm *vm)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		snapshot->cpus[i] = vm->vcpus[i].cpu;
	snapshot->shared = vm->arch.shared;
}

static int map_room(struct snapshot *snapshot, const struct vm *vm)
{
	const uint64_t page = host_page(), size = ram_size(&vm->ram);
	const size_t head =
		roundup(vm->vcpu_count * sizeof(*snapshot->cpus) + bitmap_bytes(size / page), page);

	snapshot->mapped_size = head + page + size;
	snapshot->cpus = ram_map_scratch(snapshot->mapped_size);
	if (!snapshot->cpus)
		return -1;
	snapshot->copied = (uint64_t *)(snapshot->cpus + vm->vcpu_count);
	snapshot->copies = (uint8_t *)snapshot->cpus + head;
	/* A page and its copy that are a power of two apart would fight for one set of the TLB. */
	if ((snapshot->copies - vm->ram.regions[0].host) / page % 2 == 0)
		snapshot->copies += page;
	return 0;
}

int snapshot_create(struct snapshot *snapshot, struct vm *vm, const struct page_source *source,
                    struct error *error)
{
	*snapshot = (struct snapshot){ 0 };
	if (arch_shadows_paging())
		return fail(
			error,
			"a reset needs EPT or NPT, which this host's KVM has off; see its module's parameters");
	if (map_room(snapshot, vm) < 0)
		return fail_errno(error, "cannot map the clone's checkpoint");
	copy_cpus(snapshot, vm);
	if (source)
		snapshot->source = *source;
	else
		copy_all_pages(snapshot, &vm->ram);
	return dirty_log_prepare(vm, error);
}

void snapshot_destroy(struct snapshot *snapshot)
{
	if (snapshot->cpus)
		munmap(snapshot->cpus, snapshot->mapped_size);
}

/* RAM must be as in the snapshot. */
static void start_afresh(struct snapshot *snapshot, struct vm *vm)
{
	dirty_start_afresh(vm);
	snapshot->idle_pages = 0;
}

/* Reading the vCPUs' state can write to RAM, so it comes first. */
int snapshot_take(struct snapshot *snapshot, struct vm *vm, size_t *pages, struct error *error)
{
	const struct page_set *touched = &vm->ram.touched;

	if (vm_save(vm, error) < 0 || dirty_collect(vm, error) < 0)
		return -1;
	copy_cpus(snapshot, vm);
	for (size_t i = 0; i < touched->count; i++)
		copy_page(snapshot, &vm->ram, touched->pages[i]);
	*pages = touched->count;
	start_afresh(snapshot, vm);
	return 0;
}

static int fetch_pages(struct snapshot *snapshot, const uint32_t *pages, size_t count, struct error *error)
{
	if (snapshot->source.fetch(snapshot->source.context, pages, count, snapshot->copies, error) < 0)
		return -1;
	for (size_t i = 0; i < count; i++)
		bit_set(snapshot->copied, pages[i]);
	return 0;
}

int snapshot_prepare_restore(struct snapshot *snapshot, struct vm *vm, struct error *error)
{
	const struct page_set *touched = &vm->ram.touched;
	const size_t batch = PAGE_SOURCE_BATCH * GUEST_PAGE / host_page();
	uint32_t missing[PAGE_SOURCE_BATCH];
	size_t count = 0;

	if (dirty_collect(vm, error) < 0)
		return -1;
	for (size_t i = 0; i < touched->count; i++) {
		if (!bit_is_set(snapshot->copied, touched->pages[i]))
			missing[count++] = touched->pages[i];
		if (count < batch)
			continue;
		if (fetch_pages(snapshot, missing, count, error) < 0)
			return -1;
		count = 0;
	}
	return count ? fetch_pages(snapshot, missing, count, error) : 0;
}

/* Few cache lines of a written page differ, and a line that is only read stays clean in the cache. */
static bool restore_page(uint64_t *page, const uint64_t *copy, size_t size)
{
	bool changed = false;

	for (const uint64_t *end = page + size / sizeof(*page); page < end;
	     page += LINE_WORDS, copy += LINE_WORDS) {
		uint64_t difference = 0;

#pragma GCC unroll 16
		for (size_t i = 0; i < LINE_WORDS; i++)
			difference |= page[i] ^ copy[i];
		if (!difference)
			continue;
		memcpy(page, copy, LINE_WORDS * sizeof(*page));
		changed = true;
	}
	return changed;
}

/*
 * Jobs tend to write the same pages, so these are left writable and compared at each restore. Once the
 * comparisons that found no change have cost as much as faults on the others would, KVM logs them all anew.
 */
static size_t restore_ram(struct snapshot *snapshot, struct vm *vm)
{
	const uint64_t size = host_page();
	struct ram *ram = &vm->ram;
	size_t changed = 0;

	for (size_t i = 0; i < ram->touched.count; i++) {
		const uint32_t page = ram->touched.pages[i];

		if (!restore_page((uint64_t *)(ram->regions[0].host + page * size),
		                  (uint64_t *)(snapshot->copies + page * size), size))
			continue;
		ram_note_written(ram, page);
		changed++;
	}
	snapshot->idle_pages += ram->touched.count - changed;
	if (snapshot->idle_pages > changed * COMPARISONS_PER_FAULT)
		start_afresh(snapshot, vm);
	return changed;
}

int snapshot_restore(struct snapshot *snapshot, struct vm *vm, size_t *pages, struct error *error)
{
	*pages = restore_ram(snapshot, vm);
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (arch_rewind_cpu(&vm->vcpus[i], &snapshot->cpus[i], error) < 0)
			return -1;
	return arch_rewind_shared(vm, &snapshot->shared, snapshot->cpus, error);
}
