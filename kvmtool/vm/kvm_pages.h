/*
 * Two calls to KVM that may map shared pages into this process: the APIC's with VMX or AVIC, and those that
 * older Intel CPUs need for real mode. These make the same calls, and keep a child from inheriting the pages.
 * No other thread may map memory meanwhile.
 */
#pragma once

#include <stdint.h>

int kvm_pages_create_vcpu(int vm, unsigned int index);
int kvm_pages_set_task_state(int vm, uint64_t address);
