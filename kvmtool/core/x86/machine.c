/* The VM-wide part of KVM's state, and the CPU model that all vCPUs share. */
#include <inttypes.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "core/kvm_pages.h"
#include "core/x86/addresses.h"
#include "core/x86/cpu.h"
#include "core/x86/cpu_models.h"
#include "core/x86/feature_names.h"
#include "core/x86/tsc.h"

enum { TASK_STATE_PAGES = 3 };

static int enable(int vm, uint32_t capability, uint64_t argument)
{
	struct kvm_enable_cap request = { .cap = capability, .args = { argument } };

	return ioctl(vm, KVM_ENABLE_CAP, &request);
}

unsigned long arch_vm_type(uint64_t ram_end)
{
	(void)ram_end;
	return 0;
}

int arch_add_irqchip(int vm)
{
	return enable(vm, KVM_CAP_SPLIT_IRQCHIP, IOAPIC_PINS);
}

/* KVM keeps writes to machine-check banks although CPUID offers none, and they would outlast a reset. */
static int close_banks(int vm)
{
	uint8_t none_allowed[MSR_BANKS_COUNT / 8] = { 0 };
	struct kvm_msr_filter filter = {
		.ranges = { { KVM_MSR_FILTER_WRITE, MSR_BANKS_COUNT, MSR_BANKS, none_allowed } },
	};

	return ioctl(vm, KVM_X86_SET_MSR_FILTER, &filter);
}

int arch_configure(struct vm *vm)
{
	/* Without the last two, a pending page fault's address or a triple fault would not be saved. */
	if (kvm_pages_call(vm->fd, KVM_SET_TSS_ADDR, VMX_TSS_ADDRESS, vm->hides_kvm_pages ? 1 : 0,
	                   TASK_STATE_PAGES, &vm->maps_no_arch_pages) < 0 ||
	    (vm->dirty.has_rings && close_banks(vm->fd) < 0) || arch_add_irqchip(vm->fd) < 0 ||
	    enable(vm->fd, KVM_CAP_EXCEPTION_PAYLOAD, 1) < 0 ||
	    enable(vm->fd, KVM_CAP_X86_TRIPLE_FAULT_EVENT, 1) < 0)
		return -1;
	/* This is refused only where KVM offers no PMU to begin with. */
	enable(vm->fd, KVM_CAP_PMU_CAPABILITY, KVM_PMU_CAP_DISABLE);
	return 0;
}

/* KVM bases kvmclock on the TSC only if the host trusts that. It decides whenever the clock is set. */
static bool has_stable_tsc(const struct vm *vm)
{
	struct kvm_clock_data clock;

	if (ioctl(vm->fd, KVM_GET_CLOCK, &clock) < 0)
		return false;
	clock.flags = 0;
	return ioctl(vm->fd, KVM_SET_CLOCK, &clock) == 0 && ioctl(vm->fd, KVM_GET_CLOCK, &clock) == 0 &&
	       clock.flags & KVM_CLOCK_TSC_STABLE;
}

int vm_load_model(struct vm *vm, struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_load_model(&vm->vcpus[i], error) < 0)
			return -1;
	return 0;
}

int arch_choose_model(struct vm *vm, enum cpu_model model, struct error *error)
{
	const struct ram_region *top = &vm->ram.regions[vm->ram.count - 1];
	struct arch_state *arch = &vm->arch;
	int khz = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
	unsigned int address_bits;

	if (khz <= 0)
		return fail(error,
		            "KVM does not know the rate of this host's TSC; use a host with a stable one");
	arch->tsc_khz = khz;
	if (cpuid_of_host(vm->kvm, vm->vcpu_count, &arch->cpuid, error) < 0 ||
	    cpu_model_apply(model, &arch->cpuid, error) < 0)
		return -1;
	if (!has_stable_tsc(vm))
		features_remove(&arch->cpuid, "constant_tsc");
	arch->amd = cpuid_is_amd(&arch->cpuid);
	address_bits = cpuid_address_bits(&arch->cpuid);
	if ((top->address + top->size - 1) >> address_bits)
		return fail(error, "this CPU can address only %" PRIu64 " GiB; lower --mem",
		            (UINT64_C(1) << address_bits) / GIB);
	return vm_load_model(vm, error) < 0 ? -1 : msr_probe(vm->kvm, vm->vcpus[0].fd, &arch->msrs, error);
}

static int save_clock(struct vm *vm, struct error *error)
{
	struct kvm_clock_data *clock = &vm->arch.clock;

	if (ioctl(vm->fd, KVM_GET_CLOCK, clock) < 0)
		return fail_errno(error, "KVM_GET_CLOCK");
	/* KVM supplies the wall time only while it bases kvmclock on the TSC. */
	if (!(clock->flags & KVM_CLOCK_REALTIME))
		clock->realtime = clock_ns(CLOCK_REALTIME);
	clock->flags = KVM_CLOCK_REALTIME;
	tsc_note_host(&vm->arch);
	return 0;
}

static int load_clock(struct vm *vm, struct error *error)
{
	return ioctl(vm->fd, KVM_SET_CLOCK, &vm->arch.clock) < 0 ? fail_errno(error, "KVM_SET_CLOCK") : 0;
}

int vm_save(struct vm *vm, struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_save(&vm->vcpus[i], error) < 0)
			return -1;
	return save_clock(vm, error);
}

/* KVM bases kvmclock on the TSCs only once they all agree, and timers are then set against both. */
int vm_load(struct vm *vm, struct error *error)
{
	tsc_follow_host(vm);
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_load_model(&vm->vcpus[i], error) < 0 || cpu_load_tsc(&vm->vcpus[i], error) < 0)
			return -1;
	if (load_clock(vm, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_load(&vm->vcpus[i], error) < 0)
			return -1;
	return 0;
}

int arch_rewind_shared(struct vm *vm, const struct shared_state *to, const struct cpu_state *cpus,
                       struct error *error)
{
	(void)vm, (void)to, (void)cpus, (void)error;
	return 0;
}

/* A KVM that is too old for vm_pre_fault() only leaves the guest its faults. */
int arch_touch_pages(struct vm *vm, const struct address_range *ranges, size_t count, struct error *error)
{
	(void)vm, (void)ranges, (void)count, (void)error;
	return 0;
}

/* KVM makes all of RAM cacheable, whatever the guest asks for. */
void arch_write_back(const void *bytes, size_t size)
{
	(void)bytes, (void)size;
}

/* The TSC has run on by itself. */
int vm_catch_up(struct vm *vm, struct error *error)
{
	if (load_clock(vm, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_reload_timer(&vm->vcpus[i], error) < 0)
			return -1;
	return 0;
}
