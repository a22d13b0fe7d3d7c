#include "core/vcpu.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "core/kvm_pages.h"
#include "core/vm.h"

int vcpu_create(struct vcpu *vcpu, struct error *error)
{
	struct vm *vm = vcpu->vm;
	void *run;

	/* Only a VM's first vCPU brings any of KVM's own pages. */
	vcpu->fd = kvm_pages_call(vm->fd, KVM_CREATE_VCPU, vcpu->index,
	                          vm->hides_kvm_pages && !vcpu->index ? KVM_PAGES_MOST_MAPPINGS : 0, 1,
	                          &vm->maps_no_vcpu_pages);
	if (vcpu->fd < 0)
		return fail_errno(error, "cannot create vCPU %u", vcpu->index);
	run = mmap(NULL, vm->run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
	vcpu->run = run == MAP_FAILED ? NULL : run;
	/* In a child this mapping would still be the parent's vCPU, and keep the parent's VM alive. */
	if (!vcpu->run || madvise(run, vm->run_size, MADV_DONTFORK) < 0)
		return fail_errno(error, "cannot map vCPU %u", vcpu->index);
	return vm->dirty.has_rings ? dirty_ring_map(vcpu, error) : 0;
}

void vcpu_disown(struct vcpu *vcpu)
{
	vcpu->fd = -1;
	vcpu->run = NULL;
	vcpu->ring = (struct dirty_ring){ 0 };
}

void vcpu_destroy(struct vcpu *vcpu)
{
	if (vcpu->run)
		munmap(vcpu->run, vcpu->vm->run_size);
	dirty_ring_unmap(&vcpu->ring);
	fd_close(&vcpu->fd);
}

void vcpu_set_immediate_exit(struct vcpu *vcpu, bool on)
{
	*(volatile uint8_t *)&vcpu->run->immediate_exit = on;
}

int vcpu_enter(struct vcpu *vcpu)
{
	if (vcpu->vm->dirty.was_overrun)
		return EOVERFLOW;
	return ioctl(vcpu->fd, KVM_RUN, 0) < 0 ? errno : 0;
}

static enum stop_reason explain_refusal(const struct vcpu *vcpu, int code, struct error *error)
{
	if (code == EINTR)
		return STOP_INTERRUPTED;
	if (code == EAGAIN)
		return STOP_NOTHING;
	if (vcpu->vm->dirty.was_overrun)
		error_set(error, DIRTY_LOG_OVERRUN);
	else if (code == EFAULT || code == ENOMEM)
		error_set(
			error,
			"the host has no memory for vCPU %u; free some, or with --hugetlbfs raise vm.nr_hugepages",
			vcpu->index);
	else
		error_set(error, "vCPU %u cannot run: %s", vcpu->index, strerror(code));
	return code == EFAULT ? STOP_MEMORY_FAULT : STOP_FAILURE;
}

static enum stop_reason explain_exit(struct vcpu *vcpu, struct vcpu_stop *stop)
{
	struct kvm_run *run = vcpu->run;
	struct error *error = &stop->error;

	switch (run->exit_reason) {
	case KVM_EXIT_IO:
		stop->access = (struct access){ .vcpu = vcpu,
			                        .space = SPACE_PORT,
			                        .address = run->io.port,
			                        .data = (uint8_t *)run + run->io.data_offset,
			                        .size = run->io.size,
			                        .write = run->io.direction == KVM_EXIT_IO_OUT };
		stop->count = run->io.count;
		return STOP_ACCESS;
	case KVM_EXIT_MMIO:
		stop->access = (struct access){ .vcpu = vcpu,
			                        .space = SPACE_MEMORY,
			                        .address = run->mmio.phys_addr,
			                        .data = run->mmio.data,
			                        .size = run->mmio.len,
			                        .write = run->mmio.is_write };
		stop->count = 1;
		return STOP_ACCESS;
	case KVM_EXIT_DIRTY_RING_FULL:
		return dirty_collect(vcpu->vm, error) < 0 || dirty_rearm(vcpu->vm, error) < 0 ? STOP_FAILURE
		                                                                              : STOP_NOTHING;
	case KVM_EXIT_SHUTDOWN:
	case KVM_EXIT_SYSTEM_EVENT:
		return STOP_SHUTDOWN;
	case KVM_EXIT_ARM_NISV:
		error_set(error,
		          "vCPU %u reached %#llx, which is not RAM, with more than a plain load or store",
		          vcpu->index, run->arm_nisv.fault_ipa);
		return STOP_FAILURE;
	case KVM_EXIT_INTERNAL_ERROR:
		error_set(error, "vCPU %u did what KVM cannot emulate (internal error %u)", vcpu->index,
		          run->internal.suberror);
		return STOP_FAILURE;
	case KVM_EXIT_FAIL_ENTRY:
		error_set(error, "the CPU refused to run vCPU %u (reason %#llx)", vcpu->index,
		          run->fail_entry.hardware_entry_failure_reason);
		return STOP_FAILURE;
	default:
		error_set(error, "vCPU %u stopped with KVM exit %u", vcpu->index, run->exit_reason);
		return STOP_FAILURE;
	}
}

void vcpu_explain_stop(struct vcpu *vcpu, int code, struct vcpu_stop *stop)
{
	stop->reason = code ? explain_refusal(vcpu, code, &stop->error) : explain_exit(vcpu, stop);
}

void vcpu_run(struct vcpu *vcpu, struct vcpu_stop *stop)
{
	do
		vcpu_explain_stop(vcpu, vcpu_enter(vcpu), stop);
	while (stop->reason == STOP_NOTHING);
}
