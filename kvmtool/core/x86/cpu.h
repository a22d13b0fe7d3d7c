/* One vCPU's state in KVM, and its exits. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "core/x86/msr.h"

struct vcpu;

struct cpu_state {
	struct kvm_mp_state mp_state;
	struct kvm_regs regs;
	struct kvm_sregs2 sregs;
	uint32_t xsave[sizeof(struct kvm_xsave) /
	               sizeof(uint32_t)]; /* enough without AMX, which is not offered */
	struct kvm_xcrs xcrs;
	struct kvm_debugregs debugregs;
	struct kvm_lapic_state lapic;
	struct kvm_vcpu_events events;
	uint64_t tsc_offset, tsc_deadline;
	uint64_t msrs[MSR_MAX];
};

/* Every vCPU must be parked, or an interrupt from another could arrive after the LAPIC was read. */
int cpu_save(struct vcpu *vcpu, struct error *error);

/* Puts the saved task register in the form that this vendor's CPUs take. */
void cpu_suit_task_register(struct cpu_state *cpu, bool amd);

/* A new vCPU takes these three in order; see vm_load(). */
int cpu_load_model(struct vcpu *vcpu, struct error *error);
int cpu_load_tsc(struct vcpu *vcpu, struct error *error);
int cpu_load(struct vcpu *vcpu, struct error *error);

/* For a parked vCPU that has run. Its clocks run on. */
int cpu_rewind(struct vcpu *vcpu, struct cpu_state *to, struct error *error);

/* For a vCPU that was loaded a while ago, and has not run. */
int cpu_reload_timer(struct vcpu *vcpu, struct error *error);

/* Tells the guest that it was stopped, so that its watchdogs do not bark. */
void cpu_announce_pause(struct vcpu *vcpu);

/* The request and argument of an IN from the request port, while it is being served. */
int cpu_get_request(struct vcpu *vcpu, uint32_t *request, uint32_t *argument);

/* Change the answer to that IN once it has finished: in the saved state, or in a parked vCPU. */
void cpu_set_saved_answer(struct cpu_state *cpu, int32_t answer);
int cpu_set_answer(struct vcpu *vcpu, int32_t answer, struct error *error);

/* For a parked vCPU. The first prints its saved state. */
void cpu_dump(const struct vcpu *vcpu, FILE *to);
int cpu_send_nmi(struct vcpu *vcpu, struct error *error);

void cpu_handle_exit(struct vcpu *vcpu);
void cpu_fail_to_run(struct vcpu *vcpu, int code);
