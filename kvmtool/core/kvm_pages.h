/*
 * Two calls to KVM that may map shared pages into this process: the APIC's with VMX or AVIC, and those that
 * older Intel CPUs need for real mode. These make the same calls, and keep a child from inheriting the pages.
 * No other thread may map memory meanwhile.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It starts zeroed. Clones inherit it, and skip the search for pages that this host does not map. */
struct kvm_pages {
	bool none_for_vcpu, none_for_task_state;
};

int kvm_pages_create_vcpu(struct kvm_pages *pages, int vm, unsigned int index);
int kvm_pages_set_task_state(struct kvm_pages *pages, int vm, uint64_t address);
