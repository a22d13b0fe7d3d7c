/*
 * KVM maps a page into the guest when the guest first touches it, at the price of an exit. These map pages
 * ahead of time, and find out which the guest has touched. They need Linux 6.11, and the first vCPU stopped.
 */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct vm;

/* KVM_PRE_FAULT_MEMORY is newer than the oldest headers that we build with. */
struct pre_fault {
	uint64_t address, size, flags, padding[5];
};

#define PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct pre_fault)

/* KVM faults only for reading, but maps a page as writable if the host's is by then. Sets errno on a failure.
 */
int vm_pre_fault(const struct vm *vm, uint64_t address, uint64_t size);

/* KVM does not say which pages it has mapped, but it counts them. So a probe maps one, and watches the
 * counts. */
struct page_probe {
	int statistics;
	off_t small_at, huge_at;
	uint64_t small, huge; /* how many of each size are mapped, as last read */
};

enum probe_result { PROBE_WAS_MAPPED, PROBE_SMALL_PAGE, PROBE_HUGE_PAGE, PROBE_FAILED };

/* Returns false if this host's KVM keeps no such counts. Otherwise the caller closes `statistics`. */
bool probe_open(struct page_probe *probe, const struct vm *vm);

/* Reads the counts again, after the guest has run. */
void probe_refresh(struct page_probe *probe);

/* Says whether the page was mapped, or else what has been mapped now. */
enum probe_result probe_page(struct page_probe *probe, const struct vm *vm, uint64_t address);
