/* The KVM VM that runs a space: one vCPU, and no device. */
#pragma once

#include "core/vm.h"
#include "vm/space.h"

/* What all the machines of one virtine have in common. */
struct machine_model {
	int kvm;
	size_t run_size;
	uint64_t xcr0;
	struct cpuid_table cpuid;
};

/*
 * Most of this is room for the state of a whole PC's CPU, which is never written here. So it takes little
 * memory if it starts as untouched zeroes.
 */
struct machine {
	struct vcpu vcpu;
	struct vm vm;
};

int machine_model_open(struct machine_model *model, const char *kvm, struct error *error);

/* Its first run starts the supervisor. machine_destroy() may follow a failure, or a zeroed struct. */
int machine_create(struct machine *machine, const struct machine_model *model,
                   const struct address_space *space, struct error *error);
void machine_destroy(struct machine *machine);

/* Where a vCPU that was interrupted has got to. */
uint64_t machine_instruction(const struct machine *machine);
