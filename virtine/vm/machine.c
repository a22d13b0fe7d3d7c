#include "vm/machine.h"

#include <asm/processor-flags.h>
#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "core/x86/cpu.h"
#include "core/x86/cpu_models.h"
#include "core/x86/feature_names.h"
#include "vm/supervisor.h"

/* x87, SSE, AVX and the three parts of AVX-512 */
enum { VECTOR_COMPONENTS = 0xe7 };

int machine_model_open(struct machine_model *model, const char *kvm, struct error *error)
{
	struct feature_set needed = { 0 };
	struct feature_list missing;

	model->kvm = vm_open_kvm(kvm, error);
	if (model->kvm < 0 || cpuid_of_host(model->kvm, 1, &model->cpuid, error) < 0 ||
	    cpu_model_apply(CPU_MODEL_HOST, &model->cpuid, error) < 0)
		return -1;
	feature_set_add(&needed, "xsave fsgsbase nx");
	missing = features_missing(&needed, &model->cpuid);
	if (*missing.text)
		return fail(error, "a virtine needs CPU features that this host lacks: %s", missing.text);
	model->run_size = ioctl(model->kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
	model->xcr0 = cpuid_ask(&model->cpuid, LEAF_XSAVE, 0).eax & VECTOR_COMPONENTS;
	return 0;
}

static int start_cpu(int vcpu, const struct machine_model *model, const struct address_space *space)
{
	const struct kvm_regs regs = { .rip = space->end + SUPERVISOR_START, .rflags = X86_EFLAGS_FIXED };
	const struct kvm_xcrs xcrs = { .nr_xcrs = 1, .xcrs = { { .value = model->xcr0 } } };
	struct {
		uint32_t count, padding;
		struct kvm_msr_entry entries[SUPERVISOR_MSRS];
	} msrs = { .count = SUPERVISOR_MSRS };
	struct kvm_sregs sregs;

	if (ioctl(vcpu, KVM_SET_CPUID2, &model->cpuid) < 0 || ioctl(vcpu, KVM_GET_SREGS, &sregs) < 0)
		return -1;
	supervisor_describe(space, &sregs);
	supervisor_list_msrs(space, msrs.entries);
	if (ioctl(vcpu, KVM_SET_SREGS, &sregs) < 0 || ioctl(vcpu, KVM_SET_XCRS, &xcrs) < 0 ||
	    ioctl(vcpu, KVM_SET_MSRS, &msrs) != SUPERVISOR_MSRS)
		return -1;
	return ioctl(vcpu, KVM_SET_REGS, &regs);
}

int machine_create(struct machine *machine, const struct machine_model *model,
                   const struct address_space *space, struct error *error)
{
	struct vm *vm = &machine->vm;
	bool is_made;

	vm->ram = (struct ram){ .regions = { { SPACE_PHYSICAL, space->size, space->host } }, .count = 1 };
	vm->run_size = model->run_size;
	machine->vcpu.vm = vm;
	vcpu_disown(&machine->vcpu);
	/* This is vm_create() without the interrupt controller, which KVM would look at on every entry. */
	vm->fd = (int)TEMP_FAILURE_RETRY(ioctl(model->kvm, KVM_CREATE_VM, 0));
	if (vm->fd < 0)
		return fail_errno(error, "cannot create the KVM VM");
	is_made = vm_set_memory(vm, false, error) == 0 && vcpu_create(&machine->vcpu, error) == 0;
	/* The vCPU keeps the VM alive, so each machine needs only one descriptor. */
	fd_close(&vm->fd);
	if (!is_made)
		return -1;
	if (start_cpu(machine->vcpu.fd, model, space) < 0)
		return fail_errno(error, "cannot set up the vCPU");
	/* With an offset of 0, no VM's TSC is behind a reading that the snapshot holds. */
	return cpu_load_tsc(&machine->vcpu, error);
}

void machine_destroy(struct machine *machine)
{
	if (machine->vcpu.vm)
		vcpu_destroy(&machine->vcpu);
}

uint64_t machine_instruction(const struct machine *machine)
{
	struct kvm_regs regs = { 0 };

	ioctl(machine->vcpu.fd, KVM_GET_REGS, &regs);
	return regs.rip;
}
