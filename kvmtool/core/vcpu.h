/* Runs a vCPU on the caller's thread, and says why it stopped. */
#pragma once

#include "core/arch.h"
#include "core/dirty.h"

enum { VCPU_MAX = 32 };

struct vcpu {
	struct cpu_state cpu; /* guest state, but current only after vm_save() */
	struct vm *vm;
	unsigned int index;

	/* KVM's objects */
	int fd;
	struct kvm_run *run;
	struct dirty_ring ring;
};

enum space { SPACE_PORT = 1, SPACE_MEMORY };

/* The guest's read or write of an address that is not RAM. A read's answer goes in `data`. */
struct access {
	struct vcpu *vcpu;
	enum space space;
	uint64_t address;
	uint8_t *data;
	unsigned int size; /* at most 8 */
	bool write;
};

enum stop_reason {
	STOP_NOTHING,     /* there is nothing to do but run it again */
	STOP_INTERRUPTED, /* by a signal, or by vcpu_set_immediate_exit() */
	STOP_ACCESS,
	STOP_SHUTDOWN,     /* the CPU has given up, as after a triple fault, or the guest has ended by PSCI */
	STOP_MEMORY_FAULT, /* the host could not supply a page of RAM */
	STOP_FAILURE,
};

struct vcpu_stop {
	enum stop_reason reason;
	struct access access;
	uint32_t count;     /* a string instruction makes several accesses, whose data lie end to end */
	struct error error; /* for the last two reasons */
};

/*
 * Runs the guest until there is something to tell; the reason is never STOP_NOTHING. After STOP_ACCESS the
 * guest's instruction is half done, and only the next run finishes it. So save or reset a VM only after
 * STOP_INTERRUPTED.
 */
void vcpu_run(struct vcpu *vcpu, struct vcpu_stop *stop);

/*
 * The same in two steps, for a caller with several threads. The first returns 0 or an errno value, and shares
 * nothing with other vCPUs. The second needs whatever lock the caller has for the VM.
 */
int vcpu_enter(struct vcpu *vcpu);
void vcpu_explain_stop(struct vcpu *vcpu, int code, struct vcpu_stop *stop);

/* While this is on, a run only finishes the last instruction. KVM looks at it on entry. For any thread. */
void vcpu_set_immediate_exit(struct vcpu *vcpu, bool on);

/* For core/vm.c */
int vcpu_create(struct vcpu *vcpu, struct error *error);
void vcpu_disown(struct vcpu *vcpu);
void vcpu_destroy(struct vcpu *vcpu);
