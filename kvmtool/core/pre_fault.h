/* KVM_PRE_FAULT_MEMORY is from Linux 6.11, which is newer than the oldest headers that we build with. */
#pragma once

#include <linux/kvm.h>
#include <stdint.h>

struct pre_fault {
	uint64_t address, size, flags, padding[5];
};

#define PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct pre_fault)
