/* A memory slot at SPARE_SLOT_ADDRESS, which exists only while the guest is stopped. */
#pragma once

#include <sys/ioctl.h>

#include "core/arm64/addresses.h"
#include "core/vm.h"

/* A size of 0 removes it. */
static inline int spare_slot_set(const struct vm *vm, void *host, uint64_t size, uint32_t flags,
                                 struct error *error)
{
	const struct kvm_userspace_memory_region slot = {
		.slot = RAM_MAX_REGIONS,
		.flags = flags,
		.guest_phys_addr = SPARE_SLOT_ADDRESS,
		.memory_size = size,
		.userspace_addr = (uintptr_t)host,
	};

	return ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &slot) < 0
	               ? fail_errno(error, "cannot set KVM's spare memory slot")
	               : 0;
}
