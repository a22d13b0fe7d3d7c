#include "core/x86/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "core/kvm_pages.h"
#include "core/x86/cpu_models.h"
#include "core/x86/feature_names.h"
#include "core/x86/tsc.h"
#include "monitor/monitor.h"
#include "platform/pc/layout.h"

#define CAPABILITY(name)                                                                                     \
	{                                                                                                    \
		name, #name                                                                                  \
	}

static const struct {
	int number;
	const char *name;
} required[] = {
	CAPABILITY(KVM_CAP_SPLIT_IRQCHIP),
	CAPABILITY(KVM_CAP_SIGNAL_MSI),
	CAPABILITY(KVM_CAP_IMMEDIATE_EXIT),
	CAPABILITY(KVM_CAP_TSC_DEADLINE_TIMER),
	CAPABILITY(KVM_CAP_EXCEPTION_PAYLOAD),
	CAPABILITY(KVM_CAP_X86_TRIPLE_FAULT_EVENT),
	CAPABILITY(KVM_CAP_SREGS2),
	CAPABILITY(KVM_CAP_VCPU_ATTRIBUTES),
};

static int check_kvm(int kvm, const char *path, struct error *error)
{
	if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return fail(error, "%s is not a KVM device; give --dev one, such as /dev/kvm", path);
	for (size_t i = 0; i < ARRAY_SIZE(required); i++)
		if (ioctl(kvm, KVM_CHECK_EXTENSION, required[i].number) <= 0)
			return fail(error, "%s lacks %s; " MACHINE_KERNEL_REMEDY, path, required[i].name);
	return 0;
}

int machine_open_kvm(const char *path, struct error *error)
{
	int kvm = open(path, O_RDWR | O_CLOEXEC);

	if (kvm < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return fail_errno(error, "cannot open the KVM device %s", path);
	if (kvm < 0)
		return fail(error, "cannot open the KVM device %s: %s; %s", path, strerror(errno),
		            errno == EACCES ? "join the kvm group; see lkvm doctor"
		                            : "load kvm_intel or kvm_amd; a checkout also has scripts/lab");
	if (check_kvm(kvm, path, error) == 0)
		return kvm;
	close(kvm);
	return -1;
}

static int enable(int vm, uint32_t capability, uint64_t argument)
{
	struct kvm_enable_cap request = { .cap = capability, .args = { argument } };

	return ioctl(vm, KVM_ENABLE_CAP, &request);
}

int machine_open_idle_vcpu(int kvm)
{
	int vm = ioctl(kvm, KVM_CREATE_VM, 0), vcpu = -1;

	if (vm >= 0 && enable(vm, KVM_CAP_SPLIT_IRQCHIP, IOAPIC_PINS) == 0)
		vcpu = kvm_pages_create_vcpu(&(struct kvm_pages){ 0 }, vm, 0);
	fd_close(&vm);
	return vcpu;
}

int machine_set_memory(struct vm *vm, bool log_writes, struct error *error)
{
	for (size_t i = 0; i < vm->ram.count; i++) {
		struct kvm_userspace_memory_region slot = {
			.slot = i,
			.flags = log_writes ? KVM_MEM_LOG_DIRTY_PAGES : 0,
			.guest_phys_addr = vm->ram.regions[i].address,
			.memory_size = vm->ram.regions[i].size,
			.userspace_addr = (uintptr_t)vm->ram.regions[i].host,
		};

		if (ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &slot) < 0)
			return fail_errno(error, "cannot give KVM the guest's RAM");
	}
	return 0;
}

/* KVM keeps what is written to machine-check banks although CPUID offers none, and it would outlast a reset.
 */
static int close_banks(int vm)
{
	uint8_t none_allowed[MSR_BANKS_COUNT / 8] = { 0 };
	struct kvm_msr_filter filter = {
		.ranges = { { KVM_MSR_FILTER_WRITE, MSR_BANKS_COUNT, MSR_BANKS, none_allowed } },
	};

	return ioctl(vm, KVM_X86_SET_MSR_FILTER, &filter);
}

int machine_create(struct vm *vm, struct error *error)
{
	vm->fd = (int)TEMP_FAILURE_RETRY(ioctl(vm->kvm, KVM_CREATE_VM, 0));
	if (vm->fd < 0)
		return fail_errno(error, "cannot create the KVM VM");
	if ((vm->dirty.has_rings && dirty_log_enable(vm, error) < 0) ||
	    machine_set_memory(vm, vm->dirty.has_rings, error) < 0)
		return -1;
	/* Without the last two, a pending page fault's address or a triple fault would not be saved. */
	if (kvm_pages_set_task_state(&vm->kvm_pages, vm->fd, VMX_TSS_ADDRESS) < 0 ||
	    (vm->dirty.has_rings && close_banks(vm->fd) < 0) ||
	    enable(vm->fd, KVM_CAP_SPLIT_IRQCHIP, IOAPIC_PINS) < 0 ||
	    enable(vm->fd, KVM_CAP_EXCEPTION_PAYLOAD, 1) < 0 ||
	    enable(vm->fd, KVM_CAP_X86_TRIPLE_FAULT_EVENT, 1) < 0)
		return fail_errno(error, "cannot configure the KVM VM");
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

int machine_probe(struct vm *vm, enum cpu_model model, struct error *error)
{
	const struct ram_region *top = &vm->ram.regions[vm->ram.count - 1];
	struct machine_state *machine = &vm->machine;
	int khz = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
	unsigned int address_bits;

	if (khz <= 0)
		return fail(error,
		            "KVM does not know the rate of this host's TSC; use a host with a stable one");
	machine->tsc_khz = khz;
	if (cpuid_of_host(vm->kvm, vm->vcpu_count, &machine->cpuid, error) < 0 ||
	    cpu_model_apply(model, &machine->cpuid, error) < 0)
		return -1;
	if (!has_stable_tsc(vm))
		features_remove(&machine->cpuid, "constant_tsc");
	machine->amd = cpuid_is_amd(&machine->cpuid);
	address_bits = cpuid_address_bits(&machine->cpuid);
	if ((top->address + top->size - 1) >> address_bits)
		return fail(error, "this CPU can address only %" PRIu64 " GiB; lower --mem",
		            (UINT64_C(1) << address_bits) / GIB);
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_load_model(&vm->vcpus[i], error) < 0)
			return -1;
	return msr_probe(vm->kvm, vm->vcpus[0].fd, &machine->msrs, error);
}

bool machine_shadows_paging(void)
{
	static const char *const switches[] = { "/sys/module/kvm_intel/parameters/ept",
		                                "/sys/module/kvm_amd/parameters/npt" };
	bool off = false;

	for (size_t i = 0; i < ARRAY_SIZE(switches); i++) {
		int fd = open(switches[i], O_RDONLY | O_CLOEXEC);
		char value;

		off |= fd >= 0 && read(fd, &value, 1) == 1 && (value == 'N' || value == '0');
		fd_close(&fd);
	}
	return off;
}

int machine_save_clock(struct vm *vm, struct error *error)
{
	struct kvm_clock_data *clock = &vm->machine.clock;

	if (ioctl(vm->fd, KVM_GET_CLOCK, clock) < 0)
		return fail_errno(error, "KVM_GET_CLOCK");
	/* KVM supplies the wall time only while it bases kvmclock on the TSC. */
	if (!(clock->flags & KVM_CLOCK_REALTIME))
		clock->realtime = clock_ns(CLOCK_REALTIME);
	clock->flags = KVM_CLOCK_REALTIME;
	tsc_note_host(&vm->machine);
	return 0;
}

int machine_load_clock(struct vm *vm, struct error *error)
{
	return ioctl(vm->fd, KVM_SET_CLOCK, &vm->machine.clock) < 0 ? fail_errno(error, "KVM_SET_CLOCK") : 0;
}
