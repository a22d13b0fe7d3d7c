/* The point that a resettable clone is rewound to: all that a fork's child would have been given. */
#pragma once

#include "devices/device.h"
#include "monitor/clone/page_server.h"
#include "monitor/vcpu_threads.h"

struct checkpoint_vcpu {
	struct cpu_state cpu;
	struct guest_fork fork_request;
};

struct checkpoint {
	struct origin origin;
	struct checkpoint_vcpu *vcpus;
	struct device_state devices;
	bool is_whole;

	struct vcpu *asking_vcpu; /* whose request set it, or NULL */
	uint32_t rewinds;
	size_t idle_pages; /* those that rewinds have found unchanged since KVM last logged them all */
};

/* In a new clone, before vm_create(). */
int checkpoint_create(struct vm *vm, struct error *error);

/* These two need the vCPUs parked, and count the pages that they copy. */
int checkpoint_advance(struct vm *vm, struct vcpu *asking_vcpu, size_t *pages, struct error *error);

/* After a failure the VM is either as it was, or has been ended. */
int checkpoint_rewind(struct vm *vm, size_t *pages, struct error *error);

void checkpoint_forget(struct vm *vm);
