/* One vCPU's state in KVM, for the other files here. */
#pragma once

#include "core/vm.h"

/* Every vCPU must be stopped, or an interrupt from another could arrive after the LAPIC was read. */
int cpu_save(struct vcpu *vcpu, struct error *error);

/* Puts the saved task register in the form that this vendor's CPUs take. */
void cpu_suit_task_register(struct cpu_state *cpu, bool amd);

/* A new vCPU takes these three in order; see vm_load(). */
int cpu_load_model(struct vcpu *vcpu, struct error *error);
int cpu_load_tsc(struct vcpu *vcpu, struct error *error);
int cpu_load(struct vcpu *vcpu, struct error *error);

/* For a vCPU that was loaded a while ago, and has not run. */
int cpu_reload_timer(struct vcpu *vcpu, struct error *error);
