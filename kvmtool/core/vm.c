#include "core/vm.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "core/kvm_pages.h"
#include "core/pre_fault.h"

const uint64_t vm_ioctls[] = {
	KVM_CHECK_EXTENSION,
	KVM_GET_VCPU_MMAP_SIZE,
	KVM_CREATE_VM,
	KVM_CREATE_VCPU,
	KVM_ENABLE_CAP,
	KVM_SET_USER_MEMORY_REGION,
	KVM_SIGNAL_MSI,
	KVM_GET_DIRTY_LOG,
	KVM_RESET_DIRTY_RINGS,
	KVM_RUN,
	PRE_FAULT_MEMORY,
	KVM_GET_STATS_FD,
	0,
};

static int check_capabilities(int kvm, const char *path, const struct capability *wanted, struct error *error)
{
	for (; wanted->name; wanted++)
		if (ioctl(kvm, KVM_CHECK_EXTENSION, wanted->number) <= 0)
			return fail(error, "%s lacks %s; " ARCH_KERNEL_REMEDY, path, wanted->name);
	return 0;
}

static int check_kvm(int kvm, const char *path, struct error *error)
{
	static const struct capability ours[] = { CAPABILITY(KVM_CAP_SIGNAL_MSI),
		                                  CAPABILITY(KVM_CAP_IMMEDIATE_EXIT),
		                                  { 0 } };

	if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return fail(error, "%s is not a KVM device; give --dev one, such as /dev/kvm", path);
	return check_capabilities(kvm, path, arch_capabilities, error) < 0
	               ? -1
	               : check_capabilities(kvm, path, ours, error);
}

int vm_open_kvm(const char *path, struct error *error)
{
	int kvm = open(path, O_RDWR | O_CLOEXEC);

	if (kvm < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
		return fail_errno(error, "cannot open the KVM device %s", path);
	if (kvm < 0)
		return fail(error, "cannot open the KVM device %s: %s; %s", path, strerror(errno),
		            errno == EACCES ? "join the kvm group; see lkvm doctor"
		                            : "load " ARCH_KVM_MODULES "; a checkout also has scripts/lab");
	if (check_kvm(kvm, path, error) == 0)
		return kvm;
	close(kvm);
	return -1;
}

int vm_open_idle_vcpu(int kvm)
{
	int vm = ioctl(kvm, KVM_CREATE_VM, arch_vm_type(0)), vcpu = -1;

	if (vm >= 0 && arch_add_irqchip(vm) == 0)
		vcpu = kvm_pages_call(vm, KVM_CREATE_VCPU, 0, KVM_PAGES_MOST_MAPPINGS, 1, &(bool){ false });
	fd_close(&vm);
	return vcpu;
}

int vm_init(struct vm *vm, int kvm, const struct ram_config *ram, unsigned int cpus, struct error *error)
{
	*vm = (struct vm){
		.kvm = kvm, .run_size = ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), .fd = -1, .devices = { -1, -1 }
	};
	vm->vcpus = calloc(cpus, sizeof(*vm->vcpus));
	if (!vm->vcpus)
		return fail_errno(error, "cannot allocate the vCPUs");
	vm->vcpu_count = cpus;
	for (unsigned int i = 0; i < cpus; i++) {
		vm->vcpus[i].vm = vm;
		vm->vcpus[i].index = i;
		vcpu_disown(&vm->vcpus[i]);
	}
	return ram_create(&vm->ram, ram, error);
}

int vm_set_memory(struct vm *vm, bool log_writes, struct error *error)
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

/* A memory slot that is added after the interrupt controller can stall for milliseconds. */
int vm_create(struct vm *vm, struct error *error)
{
	const struct ram_region *top = &vm->ram.regions[vm->ram.count - 1];

	vm->fd = (int)TEMP_FAILURE_RETRY(
		ioctl(vm->kvm, KVM_CREATE_VM, arch_vm_type(top->address + top->size)));
	if (vm->fd < 0)
		return fail_errno(error, "cannot create the KVM VM");
	if ((vm->dirty.has_rings && dirty_log_enable(vm, error) < 0) ||
	    vm_set_memory(vm, vm->dirty.has_rings, error) < 0)
		return -1;
	if (arch_configure(vm) < 0)
		return fail_errno(error, "cannot configure the KVM VM");
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (vcpu_create(&vm->vcpus[i], error) < 0)
			return -1;
	return 0;
}

void vm_disown(struct vm *vm)
{
	vm->fd = -1;
	for (size_t i = 0; i < VM_MAX_DEVICES; i++)
		vm->devices[i] = -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		vcpu_disown(&vm->vcpus[i]);
	dirty_log_disown(vm);
}

void vm_destroy(struct vm *vm)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		vcpu_destroy(&vm->vcpus[i]);
	free(vm->vcpus);
	for (size_t i = 0; i < VM_MAX_DEVICES; i++)
		fd_close(&vm->devices[i]);
	fd_close(&vm->fd);
	dirty_log_destroy(vm);
	ram_destroy(&vm->ram);
}

void vm_signal_msi(const struct vm *vm, uint64_t address, uint32_t data, uint16_t requester)
{
	struct kvm_msi message = { .address_lo = address,
		                   .address_hi = address >> 32,
		                   .data = data,
		                   .flags = KVM_MSI_VALID_DEVID,
		                   .devid = requester };

	ioctl(vm->fd, KVM_SIGNAL_MSI, &message);
}
