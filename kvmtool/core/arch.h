/*
 * All that an architecture gives the rest of the monitor. Its folder defines these functions, and in state.h:
 *
 *   struct cpu_state    one vCPU's registers, as plain data
 *   struct arch_state   what the vCPUs share: their model, and the clock
 *   struct shared_state its member `shared`: what else a reset puts back
 *   enum cpu_model      what --cpu-model can name, with CPU_MODEL_HOST as the default
 *   ARCH_MODEL_NAMES, ARCH_MODEL_HELP, ARCH_KVM_MODULES, ARCH_KERNEL_REMEDY    words for messages
 *   ARCH_SMALL_PAGES_STATISTIC, ARCH_HUGE_PAGES_STATISTIC  what KVM calls its counts of mapped pages
 *   ARCH_DIRTY_RING, ARCH_HAS_DIRTY_BITMAP_TOO             how KVM logs written pages; see core/dirty.h
 *
 * Unless it says otherwise, a function needs the vCPUs that it is given to be outside KVM_RUN.
 */
#pragma once

#include <stdio.h>

#include "base/archive.h"

/* Each is empty but on its own architecture. */
#include "core/arm64/state.h"
#include "core/x86/state.h"

struct vcpu;
struct vm;

/* The host */

struct capability {
	int number;
	const char *name;
};

#define CAPABILITY(name)                                                                                     \
	{                                                                                                    \
		name, #name                                                                                  \
	}

/* What it needs of KVM, besides what core/vm.c does. Each list ends with zeroes. */
extern const struct capability arch_capabilities[];
extern const uint64_t arch_ioctls[];
/* The host's files that arch_shadows_paging() reads. */
extern const char *const arch_host_files[];

/* Whether KVM keeps copies of the guest's page tables, which a reset of RAM would leave stale. */
bool arch_shadows_paging(void);

struct host_cpu {
	char name[64];
	const char *kvm_remedy; /* what to do if there is no KVM device */
};

struct host_cpu arch_describe_host(void);

/* A new VM */

/* The argument of KVM_CREATE_VM, for RAM that ends at that address. */
unsigned long arch_vm_type(uint64_t ram_end);
/* Gives a VM that has no vCPUs yet its interrupt controller. Fails with errno set. */
int arch_add_irqchip(int vm);
/* All that has to come between the memory slots and the vCPUs. Fails with errno set. */
int arch_configure(struct vm *vm);

/* Returns false for a name that is none of ARCH_MODEL_NAMES. */
bool arch_parse_model(const char *name, enum cpu_model *model);

/*
 * One of these follows the first vm_create(), and fills in vm->arch. The second is for a model that was
 * saved, and refuses by name a feature that this host lacks.
 */
int arch_choose_model(struct vm *vm, enum cpu_model model, struct error *error);
int arch_adopt_model(struct vm *vm, const struct arch_state *model, struct error *error);

/* State */

/* Reads KVM's share of the guest state into vm->arch and each vCPU's `cpu`. */
int vm_save(struct vm *vm, struct error *error);
/* Gives new vCPUs their model alone, which is enough to map pages. vm_load() may follow. */
int vm_load_model(struct vm *vm, struct error *error);
/* Writes the state into vCPUs that have not run. The clocks come back advanced by the time since it was
 * saved. */
int vm_load(struct vm *vm, struct error *error);
/* Sets the date and the timers again, in a VM that was loaded a while ago and has not run. */
int vm_catch_up(struct vm *vm, struct error *error);
/* Writes an earlier state into a vCPU that has run. Its clocks run on. */
int arch_rewind_cpu(struct vcpu *vcpu, struct cpu_state *to, struct error *error);
/* Follows that call for every vCPU, whose earlier states are in `cpus`. */
int arch_rewind_shared(struct vm *vm, const struct shared_state *to, const struct cpu_state *cpus,
                       struct error *error);

struct address_range {
	uint64_t start, size;
};

/*
 * Where KVM has no vm_pre_fault(), has it map these ranges of RAM all the same, in a VM that is loaded and
 * has not run. That is no faster than the guest's own faults, so it is for a clone that would only wait.
 */
int arch_touch_pages(struct vm *vm, const struct address_range *ranges, size_t count, struct error *error);

/* These two save or load the state in a form that suits another host, and need no KVM. */
void arch_archive_model(struct arch_state *model, uint64_t ram_end, struct archive *archive);
/* A load comes between arch_adopt_model() and vm_load(). */
void arch_archive_state(struct vm *vm, struct archive *archive);

/* The guest */

/* Makes bytes that the host has written visible to a guest that reads them past the caches. */
void arch_write_back(const void *bytes, size_t size);

/* Tells the guest that it was stopped, so that its watchdogs do not bark. */
void arch_announce_pause(struct vcpu *vcpu);

/* The registers that hold a request and its argument, while the read that makes it is being served. */
int arch_get_request(struct vcpu *vcpu, uint32_t *request, uint32_t *argument);
/* Change the answer to that read once it has finished: in a saved state, or in a vCPU. */
void arch_set_saved_answer(struct cpu_state *cpu, int32_t answer);
int arch_set_answer(struct vcpu *vcpu, int32_t answer, struct error *error);

/* Prints the state that vm_save() has read. */
void arch_dump_cpu(const struct vcpu *vcpu, FILE *to);
int arch_send_nmi(struct vcpu *vcpu, struct error *error);
