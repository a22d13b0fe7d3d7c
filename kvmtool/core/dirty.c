#include "core/dirty.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/util.h"
#include "core/vm.h"

enum { RING_ENTRIES = 16384, RING_BYTES = RING_ENTRIES * sizeof(struct kvm_dirty_gfn) };

/* The result is a multiple of 64, since only a full first region has another after it. */
static uint64_t first_page(const struct ram *ram, size_t region)
{
	return (ram->regions[region].host - ram->regions[0].host) / host_page();
}

int dirty_log_prepare(struct vm *vm, struct error *error)
{
	struct page_set *set = &vm->ram.touched;
	uint64_t size = ram_size(&vm->ram);

	if (!(set->pages = ram_map_scratch(size / host_page() * sizeof(*set->pages))) ||
	    !(set->bits = ram_map_scratch(bitmap_bytes(size / host_page()))))
		return fail_errno(error, "cannot map the log of written pages");
	vm->dirty.has_rings = true;
	return 0;
}

int dirty_log_enable(struct vm *vm, struct error *error)
{
	struct kvm_enable_cap rings = { .cap = ARCH_DIRTY_RING, .args = { RING_BYTES } };
	struct kvm_enable_cap bitmap = { .cap = KVM_CAP_DIRTY_LOG_RING_WITH_BITMAP };

	if (ioctl(vm->fd, KVM_ENABLE_CAP, &rings) < 0 ||
	    (ARCH_HAS_DIRTY_BITMAP_TOO && ioctl(vm->fd, KVM_ENABLE_CAP, &bitmap) < 0))
		return fail_errno(error, "KVM cannot log written pages");
	return 0;
}

int dirty_ring_map(struct vcpu *vcpu, struct error *error)
{
	void *entries = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd,
	                     KVM_DIRTY_LOG_PAGE_OFFSET * host_page());

	vcpu->ring = (struct dirty_ring){ .entries = entries == MAP_FAILED ? NULL : entries };
	if (!vcpu->ring.entries || madvise(entries, RING_BYTES, MADV_DONTFORK) < 0)
		return fail_errno(error, "cannot map the log of vCPU %u", vcpu->index);
	return 0;
}

void dirty_ring_unmap(struct dirty_ring *ring)
{
	if (ring->entries)
		munmap(ring->entries, RING_BYTES);
}

/*
 * KVM stops a vCPU a little before its ring is full. One long emulated instruction can outrun that, and
 * entries are then overwritten. A page that is missed would outlive a reset, so the VM cannot go on.
 */
static int collect_ring(struct vm *vm, struct dirty_ring *ring, struct error *error)
{
	for (; ring->collected - ring->returned < RING_ENTRIES; ring->collected++) {
		struct kvm_dirty_gfn *entry = &ring->entries[ring->collected % RING_ENTRIES];

		if (__atomic_load_n(&entry->flags, __ATOMIC_ACQUIRE) != KVM_DIRTY_GFN_F_DIRTY)
			return 0;
		ram_note_written(&vm->ram, first_page(&vm->ram, entry->slot) + entry->offset);
		__atomic_store_n(&entry->flags, KVM_DIRTY_GFN_F_RESET, __ATOMIC_RELEASE);
	}
	vm->dirty.was_overrun = true;
	return fail(error, DIRTY_LOG_OVERRUN);
}

int dirty_collect(struct vm *vm, struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (collect_ring(vm, &vm->vcpus[i].ring, error) < 0)
			return -1;
	return 0;
}

int dirty_rearm(struct vm *vm, struct error *error)
{
	int64_t owed = 0;

	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		owed += vm->vcpus[i].ring.collected - vm->vcpus[i].ring.returned;
	/* A signal can cut the call short, and KVM then counts some pages that it has not protected. */
	while (owed > 0) {
		int count = ioctl(vm->fd, KVM_RESET_DIRTY_RINGS, 0);

		if (count < 0)
			return fail_errno(error, "KVM_RESET_DIRTY_RINGS");
		owed -= count;
		vm->dirty.was_cut_short |= owed > 0;
	}
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		vm->vcpus[i].ring.returned = vm->vcpus[i].ring.collected;
	return 0;
}

void dirty_start_afresh(struct vm *vm)
{
	if (dirty_rearm(vm, &(struct error){ 0 }) == 0 && !vm->dirty.was_cut_short)
		page_set_clear(&vm->ram.touched);
}

static int flush_rings(struct vm *vm, struct error *error)
{
	return dirty_collect(vm, error) < 0 ? -1 : dirty_rearm(vm, error);
}

int dirty_watch_begin(struct vm *vm, struct error *error)
{
	size_t size = bitmap_bytes(ram_size(&vm->ram) / host_page());

	if ((vm->dirty.has_rings ? flush_rings(vm, error) : vm_set_memory(vm, true, error)) < 0) {
		dirty_watch_end(vm);
		return -1;
	}
	free(vm->dirty.taken);
	if ((vm->dirty.taken = calloc(1, size)) && (vm->ram.watched = calloc(1, size)))
		return 0;
	error_set_errno(error, "cannot keep track of written pages");
	dirty_watch_end(vm);
	return -1;
}

static int read_bitmaps(struct vm *vm, uint64_t *bits, struct error *error)
{
	for (size_t i = 0; i < vm->ram.count; i++) {
		struct kvm_dirty_log log = { .slot = i };

		log.dirty_bitmap = bits + first_page(&vm->ram, i) / 64;
		if (ioctl(vm->fd, KVM_GET_DIRTY_LOG, &log) < 0)
			return fail_errno(error, "KVM_GET_DIRTY_LOG");
	}
	return 0;
}

int dirty_collect_bitmaps(struct vm *vm, struct error *error)
{
	const size_t words = howmany(ram_size(&vm->ram) / host_page(), 64);
	uint64_t *bits;
	int result;

	if (!vm->dirty.has_rings)
		return 0;
	bits = calloc(words, sizeof(*bits));
	if (!bits)
		return fail_errno(error, "cannot keep track of written pages");
	result = read_bitmaps(vm, bits, error);
	for (size_t i = 0; i < words; i++)
		for (; bits[i]; bits[i] &= bits[i] - 1)
			ram_note_written(&vm->ram, i * 64 + __builtin_ctzll(bits[i]));
	free(bits);
	return result;
}

const uint64_t *dirty_watch_take(struct vm *vm, struct error *error)
{
	size_t size = bitmap_bytes(ram_size(&vm->ram) / host_page());
	uint64_t *taken = vm->dirty.taken, *watched = vm->ram.watched;

	if (vm->dirty.has_rings)
		memset(taken, 0, size);
	if ((vm->dirty.has_rings ? flush_rings(vm, error) : read_bitmaps(vm, taken, error)) < 0)
		return NULL;
	for (size_t i = 0; vm->dirty.was_cut_short && i < vm->ram.touched.count; i++)
		bit_set(taken, vm->ram.touched.pages[i]);
	for (size_t i = 0; i < size / sizeof(*taken); i++) {
		if (watched[i]) {
			taken[i] |= watched[i];
			watched[i] = 0;
		}
	}
	return taken;
}

/* If KVM goes on logging, the guest loses only speed. */
void dirty_watch_end(struct vm *vm)
{
	if (!vm->dirty.has_rings)
		vm_set_memory(vm, false, &(struct error){ 0 });
	free(vm->ram.watched);
	free(vm->dirty.taken);
	vm->ram.watched = vm->dirty.taken = NULL;
}

void dirty_log_disown(struct vm *vm)
{
	vm->dirty = (struct dirty_log){ .taken = vm->dirty.taken };
	vm->ram.touched = (struct page_set){ 0 };
	free(vm->ram.watched);
	vm->ram.watched = NULL;
}

void dirty_log_destroy(struct vm *vm)
{
	const struct page_set *set = &vm->ram.touched;
	const uint64_t pages = ram_size(&vm->ram) / host_page();

	if (set->pages)
		munmap(set->pages, pages * sizeof(*set->pages));
	if (set->bits)
		munmap(set->bits, bitmap_bytes(pages));
	free(vm->ram.watched);
	free(vm->dirty.taken);
}
