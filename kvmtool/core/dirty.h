/*
 * Which pages of RAM have been written, by the guest or by the monitor. Pages are the host's, and are
 * counted in its mapping, where the regions lie end to end.
 *
 * A resettable VM has KVM's rings, whose cost follows the pages written. They have to be asked for before
 * there are vCPUs, so the migration or the pool of any other VM uses KVM's bitmaps.
 */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct vm;
struct vcpu;

#define DIRTY_LOG_OVERRUN "the guest overran KVM's log of written pages"

struct dirty_log {
	_Atomic bool was_overrun; /* so pages have been missed, and no vCPU will run again */
	bool has_rings;
	bool was_cut_short; /* so any page in ram.touched may be writable and unlogged for good */
	uint64_t *taken;    /* what dirty_watch_take() last returned */
};

struct dirty_ring {
	struct kvm_dirty_gfn *entries;
	uint32_t collected, returned; /* how many entries have been read, and given back to KVM */
};

/* Before vm_create(). From then on ram.touched gathers the pages that may have been written. */
int dirty_log_prepare(struct vm *vm, struct error *error);

/* For vm_create(), if the VM has rings. */
int dirty_log_enable(struct vm *vm, struct error *error);
int dirty_ring_map(struct vcpu *vcpu, struct error *error);
void dirty_ring_unmap(struct dirty_ring *ring);

/* Brings ram.touched up to date, if the vCPUs are parked. The guest can go on writing those pages freely. */
int dirty_collect(struct vm *vm, struct error *error);

/*
 * For an architecture with ARCH_HAS_DIRTY_BITMAP_TOO, after a call in which KVM may have written to RAM on no
 * vCPU's behalf. No ring has those pages, so this adds them to ram.touched.
 */
int dirty_collect_bitmaps(struct vm *vm, struct error *error);

/* Has KVM log the collected pages again, which costs the guest a fault on each. This empties the rings. */
int dirty_rearm(struct vm *vm, struct error *error);

/* After dirty_collect(), with the vCPUs parked. Empties ram.touched, if KVM will log all its pages again. */
void dirty_start_afresh(struct vm *vm);

/* For a migration or a pool; one at a time. The vCPUs may be running. A fork's child has no watch. */
int dirty_watch_begin(struct vm *vm, struct error *error);

/*
 * Returns a bit for each page written since the watch began or since the last call, in a bitmap that lasts,
 * in a child too, until the next call here; or NULL. Unless the vCPUs are parked, some are left for the next
 * call.
 */
const uint64_t *dirty_watch_take(struct vm *vm, struct error *error);

void dirty_watch_end(struct vm *vm);

/* For vm_disown() and vm_destroy(). */
void dirty_log_disown(struct vm *vm);
void dirty_log_destroy(struct vm *vm);
