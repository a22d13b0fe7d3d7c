/*
 * A state of RAM and the vCPUs that a VM can be put back to, in place. Taking or restoring one costs only as
 * much as the pages that have been written since the last, which KVM's dirty rings tell.
 */
#pragma once

#include "core/vm.h"

/* A batch is this many of the smallest pages, or as many bytes of larger ones: one packet on a socket. */
enum { PAGE_SOURCE_BATCH = 16 };

/* Someone who has RAM as it was at snapshot_create(), which spares that call a copy of it all. */
struct page_source {
	/* Reads up to PAGE_SOURCE_BATCH host pages, each to its own offset in `to`. */
	int (*fetch)(void *context, const uint32_t *pages, size_t count, uint8_t *to, struct error *error);
	void *context;
};

/* All that it points to is one mapping, which a child of the process does not inherit. */
struct snapshot {
	struct cpu_state *cpus;
	struct shared_state shared;
	uint8_t *copies;  /* laid out as the RAM is */
	uint64_t *copied; /* a bit for each page that is in `copies` */
	size_t mapped_size;
	struct page_source source;
	size_t idle_pages; /* those that restores have found unchanged since KVM last logged them all */
};

/*
 * Comes before vm_create(), since KVM's log has to be set up with the VM. The snapshot holds the guest state
 * as it is now. `source` may be NULL.
 */
int snapshot_create(struct snapshot *snapshot, struct vm *vm, const struct page_source *source,
                    struct error *error);
void snapshot_destroy(struct snapshot *snapshot);

/* The rest need every vCPU stopped. They set `pages` to how many they have copied. */

/* Replaces the snapshot with the VM's present state. */
int snapshot_take(struct snapshot *snapshot, struct vm *vm, size_t *pages, struct error *error);

/* A reset has two steps. If the first fails the VM is as it was; if the second fails it is unusable. */
int snapshot_prepare_restore(struct snapshot *snapshot, struct vm *vm, struct error *error);
int snapshot_restore(struct snapshot *snapshot, struct vm *vm, size_t *pages, struct error *error);
