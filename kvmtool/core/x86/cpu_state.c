#include <asm/processor-flags.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "core/vm.h"
#include "core/x86/cpu.h"

enum { TSS_BUSY = 2, TSS_32_OR_64_BITS = 8, EFER_LMA = 1 << 10 };

#define KVM(request, argument) call(vcpu, request, #request, argument, error)

static int call(const struct vcpu *vcpu, unsigned long request, const char *name, void *argument,
                struct error *error)
{
	return ioctl(vcpu->fd, request, argument) < 0 ? fail_errno(error, "vCPU %u: %s", vcpu->index, name)
	                                              : 0;
}

static struct kvm_device_attr tsc_offset(struct cpu_state *cpu)
{
	return (struct kvm_device_attr){
		.group = KVM_VCPU_TSC_CTRL,
		.attr = KVM_VCPU_TSC_OFFSET,
		.addr = (uintptr_t)&cpu->tsc_offset,
	};
}

/*
 * VMX requires it to be busy, and in long mode wide, which SVM's is not after a reset. SVM ignores its type,
 * but QEMU's emulation of SVM refuses a busy one's I/O bitmap, so that user-mode IN and OUT fault.
 */
void cpu_suit_task_register(struct cpu_state *cpu, bool amd)
{
	if (amd)
		cpu->sregs.tr.type &= ~TSS_BUSY;
	else
		cpu->sregs.tr.type |= TSS_BUSY | (cpu->sregs.efer & EFER_LMA ? TSS_32_OR_64_BITS : 0);
}

/*
 * Reading the MP state acts on a pending INIT or SIPI, which rewrites the rest, so it comes first. The timer
 * may fire meanwhile, moving from the deadline into the LAPIC: in this order it is seen twice, in the other
 * never. The events come last because the other calls disturb them.
 */
int cpu_save(struct vcpu *vcpu, struct error *error)
{
	struct cpu_state *cpu = &vcpu->cpu;
	struct kvm_device_attr offset = tsc_offset(cpu);

	if (KVM(KVM_GET_MP_STATE, &cpu->mp_state) || KVM(KVM_GET_REGS, &cpu->regs) ||
	    KVM(KVM_GET_SREGS2, &cpu->sregs) || KVM(KVM_GET_XSAVE, cpu->xsave) ||
	    KVM(KVM_GET_XCRS, &cpu->xcrs) || KVM(KVM_GET_DEBUGREGS, &cpu->debugregs) ||
	    KVM(KVM_GET_DEVICE_ATTR, &offset) ||
	    msr_read(vcpu->fd, MSR_TSC_DEADLINE, &cpu->tsc_deadline, error) ||
	    KVM(KVM_GET_LAPIC, &cpu->lapic) || msr_save(vcpu->fd, &vcpu->vm->arch.msrs, cpu->msrs, error) ||
	    KVM(KVM_GET_VCPU_EVENTS, &cpu->events))
		return -1;
	cpu_suit_task_register(cpu, vcpu->vm->arch.amd);
	return 0;
}

int cpu_load_model(struct vcpu *vcpu, struct error *error)
{
	struct arch_state *arch = &vcpu->vm->arch;
	struct cpuid_table *table = &arch->cpuid;

	if (arch->host_tsc_khz && ioctl(vcpu->fd, KVM_SET_TSC_KHZ, arch->tsc_khz) < 0)
		return fail_errno(error, "vCPU %u: KVM_SET_TSC_KHZ", vcpu->index);
	cpuid_set_apic_id(table, vcpu->index);
	return KVM(KVM_SET_CPUID2, table);
}

/* On one host, the source's offset continues its TSC exactly. */
int cpu_load_tsc(struct vcpu *vcpu, struct error *error)
{
	struct kvm_device_attr offset = tsc_offset(&vcpu->cpu);

	return KVM(KVM_SET_DEVICE_ATTR, &offset);
}

/*
 * The segment registers hold the APIC base, which selects the LAPIC's mode. Loading the LAPIC cancels its
 * timer, and a deadline is ignored unless the LAPIC is in deadline mode. Loading the general registers drops
 * a pending exception, so the events come last.
 */
static int load(struct vcpu *vcpu, struct cpu_state *cpu, const uint64_t *present_msrs, struct error *error)
{
	if (KVM(KVM_SET_MP_STATE, &cpu->mp_state) || KVM(KVM_SET_REGS, &cpu->regs) ||
	    KVM(KVM_SET_SREGS2, &cpu->sregs) || KVM(KVM_SET_XSAVE, cpu->xsave) ||
	    KVM(KVM_SET_XCRS, &cpu->xcrs) || KVM(KVM_SET_DEBUGREGS, &cpu->debugregs) ||
	    KVM(KVM_SET_LAPIC, &cpu->lapic) ||
	    msr_change(vcpu->fd, &vcpu->vm->arch.msrs, present_msrs, cpu->msrs, error) ||
	    msr_write(vcpu->fd, MSR_TSC_DEADLINE, cpu->tsc_deadline, error) ||
	    KVM(KVM_SET_VCPU_EVENTS, &cpu->events))
		return -1;
	return 0;
}

int cpu_load(struct vcpu *vcpu, struct error *error)
{
	return load(vcpu, &vcpu->cpu, vcpu->vm->arch.msrs.at_reset, error);
}

/* Whenever a guest sets its TSC, KVM adds the step to this register. */
static bool tsc_was_set(const struct msr_set *set, const uint64_t *present, const uint64_t *saved)
{
	for (uint32_t i = 0; i < set->count; i++)
		if (set->index[i] == MSR_TSC_ADJUST)
			return present[i] != saved[i];
	return true;
}

/*
 * Reading the MP state uses up an INIT or SIPI that is pending. KVM flushes the TLB only if a control
 * register changes, and the page tables have been rewound, so CR3 is first given another value.
 */
int arch_rewind_cpu(struct vcpu *vcpu, struct cpu_state *to, struct error *error)
{
	const struct msr_set *set = &vcpu->vm->arch.msrs;
	struct kvm_device_attr offset = tsc_offset(to);
	struct kvm_sregs2 detour = to->sregs;
	struct cpu_state *present = &vcpu->cpu;

	detour.cr3 ^= X86_CR3_PWT;
	if (KVM(KVM_GET_MP_STATE, &present->mp_state) || msr_save(vcpu->fd, set, present->msrs, error) ||
	    (tsc_was_set(set, present->msrs, to->msrs) && KVM(KVM_SET_DEVICE_ATTR, &offset)) ||
	    KVM(KVM_SET_SREGS2, &detour))
		return -1;
	return load(vcpu, to, present->msrs, error);
}

int cpu_reload_timer(struct vcpu *vcpu, struct error *error)
{
	if (KVM(KVM_SET_LAPIC, &vcpu->cpu.lapic))
		return -1;
	return msr_write(vcpu->fd, MSR_TSC_DEADLINE, vcpu->cpu.tsc_deadline, error);
}

/* KVM refuses this while the guest has no kvmclock, and then there is nothing to tell. */
void arch_announce_pause(struct vcpu *vcpu)
{
	ioctl(vcpu->fd, KVM_KVMCLOCK_CTRL, 0);
}

int arch_send_nmi(struct vcpu *vcpu, struct error *error)
{
	return KVM(KVM_NMI, NULL);
}

int arch_get_request(struct vcpu *vcpu, uint32_t *request, uint32_t *argument)
{
	struct kvm_regs regs;

	if (PERSIST(ioctl(vcpu->fd, KVM_GET_REGS, &regs)) < 0)
		return -1;
	*request = regs.rax;
	*argument = regs.rcx;
	return 0;
}

void arch_set_saved_answer(struct cpu_state *cpu, int32_t answer)
{
	cpu->regs.rax = (uint32_t)answer;
}

int arch_set_answer(struct vcpu *vcpu, int32_t answer, struct error *error)
{
	struct cpu_state *cpu = &vcpu->cpu;

	if (KVM(KVM_GET_REGS, &cpu->regs) || KVM(KVM_GET_VCPU_EVENTS, &cpu->events))
		return -1;
	arch_set_saved_answer(cpu, answer);
	return KVM(KVM_SET_REGS, &cpu->regs) || KVM(KVM_SET_VCPU_EVENTS, &cpu->events) ? -1 : 0;
}
