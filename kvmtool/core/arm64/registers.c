#include "core/arm64/registers.h"

#include <inttypes.h>
#include <sys/ioctl.h>

#include "base/util.h"

#define SYSTEM_FIELD(id, name)                                                                               \
	((unsigned int)(((id)&KVM_REG_ARM64_SYSREG_##name##_MASK) >> KVM_REG_ARM64_SYSREG_##name##_SHIFT))
#define MPIDR_EL1 ARM64_SYS_REG(3, 0, 0, 0, 5)
#define CSSELR_EL1 ARM64_SYS_REG(3, 2, 0, 0, 0)

enum kind { KIND_VARIABLE, KIND_CONSTANT, KIND_APART };

struct register_list {
	uint64_t count, ids[REGISTERS_MAX + CONSTANTS_MAX];
};

static bool is_system_register(uint64_t id)
{
	return (id & KVM_REG_ARM_COPROC_MASK) == KVM_REG_ARM64_SYSREG;
}

struct register_name register_name(uint64_t id)
{
	struct register_name name;

	if (is_system_register(id))
		snprintf(name.text, sizeof(name.text), "system register S%u_%u_C%u_C%u_%u",
		         SYSTEM_FIELD(id, OP0), SYSTEM_FIELD(id, OP1), SYSTEM_FIELD(id, CRN),
		         SYSTEM_FIELD(id, CRM), SYSTEM_FIELD(id, OP2));
	else
		snprintf(name.text, sizeof(name.text), "register %#" PRIx64, id);
	return name;
}

int register_get(const struct vcpu *vcpu, uint64_t id, void *value, struct error *error)
{
	if (ioctl(vcpu->fd, KVM_GET_ONE_REG, &(struct kvm_one_reg){ id, (uintptr_t)value }) == 0)
		return 0;
	return fail_errno(error, "vCPU %u: cannot read %s", vcpu->index, register_name(id).text);
}

int register_set(const struct vcpu *vcpu, uint64_t id, const void *value, struct error *error)
{
	if (ioctl(vcpu->fd, KVM_SET_ONE_REG, &(struct kvm_one_reg){ id, (uintptr_t)value }) == 0)
		return 0;
	return fail_errno(error, "vCPU %u: cannot set %s", vcpu->index, register_name(id).text);
}

const struct register_place *register_find(const struct arch_state *arch, uint64_t id)
{
	for (uint32_t i = 0; i < arch->register_count; i++)
		if (arch->registers[i].id == id)
			return &arch->registers[i];
	return NULL;
}

/*
 * A register that this does not know counts as variable, so that a newer KVM's is never lost. Those set apart
 * follow from the vCPU's index, the counter's offset or the features.
 */
static enum kind kind_of(uint64_t id)
{
	const uint64_t group = id & KVM_REG_ARM_COPROC_MASK;

	if (id == MPIDR_EL1 || id == KVM_REG_ARM_TIMER_CNT || id == KVM_REG_ARM_PTIMER_CNT ||
	    id == KVM_REG_ARM64_SVE_VLS)
		return KIND_APART;
	if (group == KVM_REG_ARM_DEMUX || group == KVM_REG_ARM_FW || group == KVM_REG_ARM_FW_FEAT_BMAP)
		return KIND_CONSTANT;
	if (is_system_register(id) && SYSTEM_FIELD(id, OP0) == 3 && SYSTEM_FIELD(id, CRN) == 0 &&
	    id != CSSELR_EL1)
		return KIND_CONSTANT;
	return KIND_VARIABLE;
}

static int list_all(const struct vcpu *vcpu, struct register_list *list, struct error *error)
{
	*list = (struct register_list){ .count = ARRAY_SIZE(list->ids) };
	return ioctl(vcpu->fd, KVM_GET_REG_LIST, list) < 0 ? fail_errno(error, "KVM_GET_REG_LIST") : 0;
}

static int fail_too_many(struct error *error)
{
	return fail(error,
	            "this host's vCPUs have more registers than this lkvm has room for; use a later one");
}

int registers_list_constants(const struct vcpu *vcpu, struct cpu_features *features, struct error *error)
{
	struct register_list list;

	if (list_all(vcpu, &list, error) < 0)
		return -1;
	for (const uint64_t *id = list.ids; id < list.ids + list.count; id++) {
		struct constant constant = { .id = *id };

		if (kind_of(*id) != KIND_CONSTANT)
			continue;
		if (features->constant_count == CONSTANTS_MAX || register_bytes(*id) > sizeof(constant.value))
			return fail_too_many(error);
		if (register_get(vcpu, *id, &constant.value, error) < 0)
			return -1;
		features->constants[features->constant_count++] = constant;
	}
	return 0;
}

int registers_list_variables(const struct vcpu *vcpu, struct arch_state *arch, struct error *error)
{
	struct register_list list;
	uint32_t word;

	if (list_all(vcpu, &list, error) < 0)
		return -1;
	/* The ids of core registers count in 32-bit steps. */
	for (word = 0; word < GENERAL_WORDS; word++)
		arch->registers[word] =
			(struct register_place){ CORE_REGISTER(regs) + 2 * (uint64_t)word, word };
	arch->register_count = GENERAL_WORDS;
	for (const uint64_t *id = list.ids; id < list.ids + list.count; id++) {
		const uint64_t words = howmany(register_bytes(*id), sizeof(uint64_t));

		if (kind_of(*id) != KIND_VARIABLE || register_find(arch, *id))
			continue;
		if (arch->register_count == REGISTERS_MAX || word + words > REGISTER_WORDS ||
		    register_bytes(*id) > REGISTER_MOST_BYTES)
			return fail_too_many(error);
		arch->registers[arch->register_count++] = (struct register_place){ *id, word };
		word += words;
	}
	return 0;
}
