#include <sys/ioctl.h>

#include "base/util.h"
#include "core/arm64/cpu.h"
#include "core/arm64/registers.h"

#define KVM(request, argument) call(vcpu, request, #request, argument, error)

static int call(const struct vcpu *vcpu, unsigned long request, const char *name, const void *argument,
                struct error *error)
{
	return ioctl(vcpu->fd, request, argument) < 0 ? fail_errno(error, "vCPU %u: %s", vcpu->index, name)
	                                              : 0;
}

int cpu_init(struct vcpu *vcpu, struct error *error)
{
	const struct cpu_features *features = &vcpu->vm->arch.features;
	struct kvm_vcpu_init init = { KVM_ARM_TARGET_GENERIC_V8, { 1U << KVM_ARM_VCPU_PSCI_0_2 } };

	if (features->has_sve)
		init.features[0] |= 1U << KVM_ARM_VCPU_SVE;
	if (features->has_pointer_authentication)
		init.features[0] |= 1U << KVM_ARM_VCPU_PTRAUTH_ADDRESS | 1U << KVM_ARM_VCPU_PTRAUTH_GENERIC;
	return KVM(KVM_ARM_VCPU_INIT, &init);
}

/* KVM takes the vector lengths only between the init and this, and has no vector registers until after. */
int cpu_finalise(struct vcpu *vcpu, struct error *error)
{
	const struct cpu_features *features = &vcpu->vm->arch.features;

	if (!features->has_sve)
		return 0;
	if (register_set(vcpu, KVM_REG_ARM64_SVE_VLS, features->vector_lengths, error) < 0)
		return -1;
	return KVM(KVM_ARM_VCPU_FINALIZE, &(int){ KVM_ARM_VCPU_SVE });
}

/* If another vCPU has just turned this one on, KVM gives it its entry state at the first read. */
int cpu_save(const struct vcpu *vcpu, struct cpu_state *cpu, struct error *error)
{
	const struct arch_state *arch = &vcpu->vm->arch;

	for (uint32_t i = 0; i < arch->register_count; i++)
		if (register_get(vcpu, arch->registers[i].id, &cpu->words[arch->registers[i].word], error) <
		    0)
			return -1;
	return KVM(KVM_GET_MP_STATE, &cpu->mp_state) || KVM(KVM_GET_VCPU_EVENTS, &cpu->events) ? -1 : 0;
}

/* Each register costs a system call, so those that are as in `present` are left out. That may be NULL. */
static int load(struct vcpu *vcpu, const struct cpu_state *cpu, const struct cpu_state *present,
                struct error *error)
{
	const struct arch_state *arch = &vcpu->vm->arch;

	for (uint32_t i = 0; i < arch->register_count; i++) {
		const struct register_place *place = &arch->registers[i];
		const uint64_t *value = &cpu->words[place->word];

		if ((!present ||
		     memcmp(value, &present->words[place->word], register_bytes(place->id)) != 0) &&
		    register_set(vcpu, place->id, value, error) < 0)
			return -1;
	}
	if (cpu->events.exception.serror_pending && KVM(KVM_SET_VCPU_EVENTS, &cpu->events))
		return -1;
	return KVM(KVM_SET_MP_STATE, &cpu->mp_state);
}

int cpu_load(struct vcpu *vcpu, struct error *error)
{
	return load(vcpu, &vcpu->cpu, &vcpu->vm->arch.cpu_at_reset, error);
}

/*
 * A second init does two things that nothing else can. It makes the caches agree with RAM, whose code has
 * been copied back by now, so that no stale instruction runs. And it ends a timer's interrupt that is active.
 * It does not reset every register.
 */
int arch_rewind_cpu(struct vcpu *vcpu, struct cpu_state *to, struct error *error)
{
	return cpu_init(vcpu, error) < 0 ? -1 : load(vcpu, to, NULL, error);
}

/* arm64's KVM has no way to tell. */
void arch_announce_pause(struct vcpu *vcpu)
{
	(void)vcpu;
}

int arch_send_nmi(struct vcpu *vcpu, struct error *error)
{
	(void)vcpu;
	return fail(error, "an arm64 guest has no NMI; use --dump or --sysrq");
}

int arch_get_request(struct vcpu *vcpu, uint32_t *request, uint32_t *argument)
{
	struct error error;
	uint64_t x0 = 0, x1 = 0;

	if (register_get(vcpu, CORE_REGISTER(regs.regs[0]), &x0, &error) < 0 ||
	    register_get(vcpu, CORE_REGISTER(regs.regs[1]), &x1, &error) < 0)
		return -1;
	*request = x0;
	*argument = x1;
	return 0;
}

void arch_set_saved_answer(struct cpu_state *cpu, int32_t answer)
{
	cpu->words[0] = (uint32_t)answer;
}

int arch_set_answer(struct vcpu *vcpu, int32_t answer, struct error *error)
{
	return register_set(vcpu, CORE_REGISTER(regs.regs[0]), &(uint64_t){ (uint32_t)answer }, error);
}
