#include <errno.h>
#include <string.h>

#include "core/x86/cpu.h"
#include "monitor/monitor.h"
#include "monitor/ram_file.h"

/* A string instruction brings several accesses in one exit. */
static void access_port(struct vcpu *vcpu)
{
	const struct kvm_run *run = vcpu->run;
	struct access access = {
		.vcpu = vcpu,
		.data = (uint8_t *)vcpu->run + run->io.data_offset,
		.size = run->io.size,
		.write = run->io.direction == KVM_EXIT_IO_OUT,
	};

	for (uint32_t i = 0; i < run->io.count; i++, access.data += access.size)
		devices_access(vcpu->vm, SPACE_PORT, run->io.port, &access);
}

static void access_memory(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;
	struct access access = {
		.vcpu = vcpu,
		.data = run->mmio.data,
		.size = run->mmio.len,
		.write = run->mmio.is_write,
	};

	devices_access(vcpu->vm, SPACE_MEMORY, run->mmio.phys_addr, &access);
}

void cpu_handle_exit(struct vcpu *vcpu)
{
	const struct kvm_run *run = vcpu->run;
	struct vm *vm = vcpu->vm;
	struct error error;

	switch (run->exit_reason) {
	case KVM_EXIT_IO:
		access_port(vcpu);
		break;
	case KVM_EXIT_MMIO:
		access_memory(vcpu);
		break;
	case KVM_EXIT_DIRTY_RING_FULL:
		if (dirty_collect(vm, &error) < 0 || dirty_rearm(vm, &error) < 0)
			vm_end(vm, EXIT_VCPU_FAILURE, "%s", error.text);
		break;
	case KVM_EXIT_SHUTDOWN:
		if (vm->devices.power.triple_fault_is_reset)
			power_reset(vm);
		else
			vm_end(vm, EXIT_VCPU_FAILURE, "vCPU %u triple-faulted", vcpu->index);
		break;
	case KVM_EXIT_INTERNAL_ERROR:
		vm_end(vm, EXIT_VCPU_FAILURE, "vCPU %u did what KVM cannot emulate (internal error %u)",
		       vcpu->index, run->internal.suberror);
		break;
	case KVM_EXIT_FAIL_ENTRY:
		vm_end(vm, EXIT_VCPU_FAILURE, "the CPU refused to run vCPU %u (reason %#llx)", vcpu->index,
		       run->fail_entry.hardware_entry_failure_reason);
		break;
	default:
		vm_end(vm, EXIT_VCPU_FAILURE, "vCPU %u stopped with KVM exit %u", vcpu->index,
		       run->exit_reason);
	}
}

void cpu_fail_to_run(struct vcpu *vcpu, int code)
{
	if (code == EFAULT && ram_file_explain_fault(vcpu->vm))
		return;
	if (code == EFAULT || code == ENOMEM)
		vm_end(vcpu->vm, EXIT_VCPU_FAILURE,
		       "the host has no memory for vCPU %u; free some, or with --hugetlbfs raise vm.nr_hugepages",
		       vcpu->index);
	else
		vm_end(vcpu->vm, EXIT_VCPU_FAILURE, "vCPU %u cannot run: %s", vcpu->index, strerror(code));
}
