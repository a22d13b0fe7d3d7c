/*
 * Some calls to KVM may map shared pages into this process: the APIC's with VMX or AVIC, and those that older
 * Intel CPUs need for real mode. A child of this process must not inherit them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KVM_PAGES_MOST_MAPPINGS = 2 };

/*
 * An ioctl(2) that may make up to `mappings` mappings of `pages` pages each. No other thread may map memory
 * meanwhile. `*none` starts false, and is set if this host makes none, so that the next call need not look.
 */
int kvm_pages_call(int vm, unsigned long request, uint64_t argument, size_t mappings, size_t pages,
                   bool *none);
