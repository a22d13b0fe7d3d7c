/*
 * A KVM virtual machine and nothing more: RAM, vCPUs and their state. It has no devices, threads or locks,
 * and touches nothing that belongs to the process, so a program may have many.
 *
 * vm_init() makes the guest state, which is RAM and plain data. vm_create() makes KVM's objects for it, and
 * vm_save() and vm_load() move state between the two; see core/arch.h. core/vcpu.h runs the guest.
 */
#pragma once

#include "core/arch.h"
#include "core/dirty.h"
#include "core/ram.h"
#include "core/vcpu.h"

enum { VM_MAX_DEVICES = 2 };

/* Its vCPUs point to it, so it cannot be moved. */
struct vm {
	/* Guest state */
	struct ram ram;
	struct arch_state arch;
	struct vcpu *vcpus;
	unsigned int vcpu_count;

	/* Facts of the host */
	int kvm;
	size_t run_size;
	bool maps_no_vcpu_pages, maps_no_arch_pages; /* for kvm_pages_call() */

	/*
	 * A caller that forks sets this, so that its children do not inherit the pages that KVM maps into it.
	 * No other thread may then map memory during vm_create().
	 */
	bool hides_kvm_pages;

	/* KVM's objects */
	int fd;
	int devices[VM_MAX_DEVICES]; /* those that the architecture has made in KVM, or -1 */
	struct dirty_log dirty;
};

/* What core/ asks of KVM, besides arch_ioctls. It ends with 0. */
extern const uint64_t vm_ioctls[];

/* Opens a KVM device, and checks that it has all that is needed. */
int vm_open_kvm(const char *path, struct error *error);

/*
 * Returns a vCPU that will never run, or -1. KVM patches the host kernel's code when its first VM or its
 * first vCPU with a disabled LAPIC appears, and again when the last goes. While this one is open, no VM pays
 * that.
 */
int vm_open_idle_vcpu(int kvm);

/* `kvm` stays the caller's. vm_destroy() may follow a failure of this or of any later call. */
int vm_init(struct vm *vm, int kvm, const struct ram_config *ram, unsigned int cpus, struct error *error);

/* Makes KVM's VM and vCPUs, in their reset state. */
int vm_create(struct vm *vm, struct error *error);

/*
 * For a copy of the VM in another process, which has the guest state but none of KVM's mappings. Forgets
 * KVM's objects without closing them, so that vm_create() can make new ones.
 */
void vm_disown(struct vm *vm);

void vm_destroy(struct vm *vm);

/* Gives KVM the RAM, or changes whether it logs the guest's writes. */
int vm_set_memory(struct vm *vm, bool log_writes, struct error *error);

/*
 * Raises a message-signalled interrupt. One that the guest has aimed at no CPU is lost. `requester` is the
 * sender's PCI bus, slot and function, which arm64 routes by. For any thread.
 */
void vm_signal_msi(const struct vm *vm, uint64_t address, uint32_t data, uint16_t requester);
