/* One vCPU's registers. Its part of the GIC is in gic.h. */
#pragma once

#include "core/vm.h"

/* Gives a vCPU the VM's features and its reset state. A new one is then finalised, once. */
int cpu_init(struct vcpu *vcpu, struct error *error);
int cpu_finalise(struct vcpu *vcpu, struct error *error);

int cpu_save(const struct vcpu *vcpu, struct cpu_state *cpu, struct error *error);

/* For a vCPU that has not run. */
int cpu_load(struct vcpu *vcpu, struct error *error);
