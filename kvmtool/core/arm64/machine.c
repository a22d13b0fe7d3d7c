/* The order in which a whole VM's state is saved, loaded and put back. */
#include <sys/ioctl.h>

#include "base/util.h"
#include "core/arm64/counter.h"
#include "core/arm64/cpu.h"
#include "core/arm64/gic.h"
#include "core/arm64/spare_slot.h"

enum { LEAST_ADDRESS_BITS = 32, LEAST_CACHE_LINE = 16 };

/* The fewer bits a guest's addresses have, the fewer levels KVM's page tables need. */
unsigned long arch_vm_type(uint64_t ram_end)
{
	unsigned int bits = LEAST_ADDRESS_BITS;

	while (UINT64_C(1) << bits < ram_end)
		bits++;
	return KVM_VM_TYPE_ARM_IPA_SIZE(bits);
}

/* The GIC has to wait for the model, since it needs vCPUs that have had their init. */
int arch_configure(struct vm *vm)
{
	return ioctl(vm->fd, KVM_ENABLE_CAP, &(struct kvm_enable_cap){ .cap = KVM_CAP_ARM_NISV_TO_USER });
}

int vm_save(struct vm *vm, struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_save(&vm->vcpus[i], &vm->vcpus[i].cpu, error) < 0)
			return -1;
	return gic_save(vm, error);
}

int vm_load(struct vm *vm, struct error *error)
{
	if (vm_load_model(vm, error) < 0 || counter_load(vm, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_load(&vm->vcpus[i], error) < 0)
			return -1;
	return gic_load(vm, error);
}

/* The counter has run on by itself, and KVM compares the timers with it whenever a vCPU starts. */
int vm_catch_up(struct vm *vm, struct error *error)
{
	(void)vm, (void)error;
	return 0;
}

/*
 * KVM has no call for this. But when it starts to log a memory slot, its kvm_mmu_wp_memory_region() flushes
 * that range of the second stage, and with it all of the VM's first-stage translations.
 */
static int flush_tlb(const struct vm *vm, struct error *error)
{
	void *any_page = vm->ram.regions[0].host;

	return spare_slot_set(vm, any_page, host_page(), KVM_MEM_LOG_DIRTY_PAGES, error) < 0
	               ? -1
	               : spare_slot_set(vm, any_page, 0, 0, error);
}

/* The guest's page tables have been put back with the rest of RAM. */
int arch_rewind_shared(struct vm *vm, const struct shared_state *to, const struct cpu_state *cpus,
                       struct error *error)
{
	return flush_tlb(vm, error) < 0 ? -1 : gic_rewind(vm, to, cpus, error);
}

void arch_write_back(const void *bytes, size_t size)
{
	for (uintptr_t at = (uintptr_t)bytes & -LEAST_CACHE_LINE; at < (uintptr_t)bytes + size;
	     at += LEAST_CACHE_LINE)
		__asm__ volatile("dc cvac, %0" : : "r"(at) : "memory");
	__asm__ volatile("dsb sy" : : : "memory");
}
