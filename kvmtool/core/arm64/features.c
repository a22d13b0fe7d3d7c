/* Which CPU the guest has: chosen at boot from what the host offers, and held to from then on. */
#include <inttypes.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "core/arm64/counter.h"
#include "core/arm64/cpu.h"
#include "core/arm64/gic.h"
#include "core/arm64/registers.h"

#define ELSEWHERE "; restore it on a host like the one that saved it"

bool arch_parse_model(const char *name, enum cpu_model *model)
{
	static const char *const names[] = {
		[CPU_MODEL_HOST] = "host", [CPU_MODEL_SVE128] = "sve128", [CPU_MODEL_NO_SVE] = "no-sve"
	};

	for (*model = 0; *model < ARRAY_SIZE(names); ++*model)
		if (!strcmp(name, names[*model]))
			return true;
	return false;
}

static bool host_has(const struct vm *vm, int capability)
{
	return ioctl(vm->kvm, KVM_CHECK_EXTENSION, capability) > 0;
}

static bool host_authenticates_pointers(const struct vm *vm)
{
	return host_has(vm, KVM_CAP_ARM_PTRAUTH_ADDRESS) && host_has(vm, KVM_CAP_ARM_PTRAUTH_GENERIC);
}

static int init_cpus(struct vm *vm, struct error *error)
{
	if (gic_create(vm, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_init(&vm->vcpus[i], error) < 0)
			return -1;
	return 0;
}

static int finalise_cpus(struct vm *vm, struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_finalise(&vm->vcpus[i], error) < 0)
			return -1;
	return gic_init(vm, error);
}

static int set_constants(struct vm *vm, struct error *error)
{
	const struct cpu_features *features = &vm->arch.features;

	for (const struct constant *constant = features->constants;
	     constant < features->constants + features->constant_count; constant++)
		for (unsigned int i = 0; constant->differs && i < vm->vcpu_count; i++)
			if (register_set(&vm->vcpus[i], constant->id, &constant->value, error) < 0)
				return fail(error,
				            "the guest's CPU has %#" PRIx64
				            " in %s, which this host cannot give it" ELSEWHERE,
				            constant->value, register_name(constant->id).text);
	return 0;
}

int vm_load_model(struct vm *vm, struct error *error)
{
	if (vm->devices[DEVICE_GIC] >= 0)
		return 0;
	return init_cpus(vm, error) < 0 || finalise_cpus(vm, error) < 0 ? -1 : set_constants(vm, error);
}

static int note_reset_state(struct vm *vm, struct error *error)
{
	if (registers_list_variables(&vm->vcpus[0], &vm->arch, error) < 0 ||
	    cpu_save(&vm->vcpus[0], &vm->arch.cpu_at_reset, error) < 0)
		return -1;
	return gic_note_reset_state(vm, error);
}

int arch_choose_model(struct vm *vm, enum cpu_model model, struct error *error)
{
	struct cpu_features *features = &vm->arch.features;

	features->has_sve = model != CPU_MODEL_NO_SVE && host_has(vm, KVM_CAP_ARM_SVE);
	features->has_pointer_authentication = host_authenticates_pointers(vm);
	features->counter_hz = counter_host_hz();
	vm->arch.counter_offset = counter_of_host();
	if (model == CPU_MODEL_SVE128 && !features->has_sve)
		return fail(error, "this host has no SVE; leave out --cpu-model sve128");
	if (init_cpus(vm, error) < 0)
		return -1;
	if (model == CPU_MODEL_SVE128)
		features->vector_lengths[0] = 1;
	else if (features->has_sve &&
	         register_get(&vm->vcpus[0], KVM_REG_ARM64_SVE_VLS, features->vector_lengths, error) < 0)
		return -1;
	if (finalise_cpus(vm, error) < 0 || registers_list_constants(&vm->vcpus[0], features, error) < 0)
		return -1;
	return note_reset_state(vm, error);
}

static int check_host(const struct vm *vm, const struct cpu_features *features, struct error *error)
{
	if (features->has_sve && !host_has(vm, KVM_CAP_ARM_SVE))
		return fail(error, "the guest's CPU has SVE, which this host lacks" ELSEWHERE);
	if (features->has_pointer_authentication && !host_authenticates_pointers(vm))
		return fail(error,
		            "the guest's CPU has pointer authentication, which this host lacks" ELSEWHERE);
	if (features->counter_hz != counter_host_hz())
		return fail(error, "the guest's counter runs at %u Hz, and this host's at %u" ELSEWHERE,
		            features->counter_hz, counter_host_hz());
	return 0;
}

/* A register that this host's KVM lacks reads as 0. */
static void compare_constants(const struct vcpu *vcpu, struct cpu_features *features)
{
	for (uint32_t i = 0; i < features->constant_count; i++) {
		uint64_t own = 0;

		register_get(vcpu, features->constants[i].id, &own, &(struct error){ 0 });
		features->constants[i].differs = own != features->constants[i].value;
	}
}

int arch_adopt_model(struct vm *vm, const struct arch_state *model, struct error *error)
{
	vm->arch.features = model->features;
	if (!vm->arch.features.counter_hz)
		vm->arch.features.counter_hz = counter_host_hz();
	if (check_host(vm, &vm->arch.features, error) < 0 || init_cpus(vm, error) < 0)
		return -1;
	if (model->features.has_sve &&
	    register_set(&vm->vcpus[0], KVM_REG_ARM64_SVE_VLS, model->features.vector_lengths, error) < 0)
		return fail(error,
		            "the guest's CPU has SVE vector lengths that this host cannot give it" ELSEWHERE);
	if (finalise_cpus(vm, error) < 0)
		return -1;
	compare_constants(&vm->vcpus[0], &vm->arch.features);
	return set_constants(vm, error) < 0 ? -1 : note_reset_state(vm, error);
}
