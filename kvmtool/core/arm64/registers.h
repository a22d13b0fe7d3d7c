/* KVM hands over a vCPU's registers one at a time, each under a 64-bit id that also tells its size. */
#pragma once

#include "core/vm.h"

#define CORE_REGISTER(member)                                                                                \
	(KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(member))

enum { REGISTER_MOST_BYTES = 256 };

struct register_name {
	char text[48];
};

static inline uint64_t register_bytes(uint64_t id)
{
	return UINT64_C(1) << ((id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
}

struct register_name register_name(uint64_t id);

int register_get(const struct vcpu *vcpu, uint64_t id, void *value, struct error *error);
int register_set(const struct vcpu *vcpu, uint64_t id, const void *value, struct error *error);

/* Returns NULL for one that is not in `arch->registers`. */
const struct register_place *register_find(const struct arch_state *arch, uint64_t id);

/* These ask a new vCPU which registers it has. The first also reads their values. */
int registers_list_constants(const struct vcpu *vcpu, struct cpu_features *features, struct error *error);
int registers_list_variables(const struct vcpu *vcpu, struct arch_state *arch, struct error *error);
