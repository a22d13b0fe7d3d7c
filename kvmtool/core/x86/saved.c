/* The CPU's share of a saved VM, in a form that another host can load. See docs/internals/saved-state.md. */
#include <assert.h>
#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "core/x86/cpu.h"
#include "core/x86/features.h"
#include "core/x86/tsc.h"

/* For a struct of KVM's, whose size is then part of the format. */
#define archive_fixed(archive, field, size)                                                                  \
	do {                                                                                                 \
		static_assert(sizeof(field) == (size), "this would change the saved format");                \
		archive_field(archive, field);                                                               \
	} while (0)

static void archive_leaf(struct kvm_cpuid_entry2 *leaf, struct archive *archive)
{
	archive_field(archive, leaf->function);
	archive_field(archive, leaf->index);
	archive_field(archive, leaf->flags);
	archive_field(archive, leaf->eax);
	archive_field(archive, leaf->ebx);
	archive_field(archive, leaf->ecx);
	archive_field(archive, leaf->edx);
}

void arch_archive_model(struct arch_state *arch, uint64_t ram_end, struct archive *archive)
{
	struct cpuid_table *table = &arch->cpuid;
	unsigned int bits;

	archive_field(archive, arch->tsc_khz);
	archive_expect(archive, arch->tsc_khz <= INT32_MAX, "TSC rate");
	archive_field(archive, table->count);
	if (!archive_expect(archive, table->count <= CPUID_MAX_ENTRIES, "number of CPUID leaves"))
		return;
	for (uint32_t i = 0; i < table->count; i++)
		archive_leaf(&table->entries[i], archive);
	bits = cpuid_address_bits(table);
	archive_expect(archive, bits < 64 && !((ram_end - 1) >> bits), "number of address bits");
}

int arch_adopt_model(struct vm *vm, const struct arch_state *model, struct error *error)
{
	struct cpuid_table host;

	vm->arch = *model;
	if (cpuid_of_host(vm->kvm, vm->vcpu_count, &host, error) < 0)
		return -1;
	vm->arch.amd = cpuid_is_amd(&host);
	if (features_check(&model->cpuid, &host, error) < 0 || tsc_adopt(vm, error) < 0 ||
	    cpu_load_model(&vm->vcpus[0], error) < 0)
		return -1;
	return msr_probe(vm->kvm, vm->vcpus[0].fd, &vm->arch.msrs, error);
}

static void archive_registers(struct cpu_state *cpu, struct archive *archive)
{
	archive_fixed(archive, cpu->mp_state, 4);
	archive_fixed(archive, cpu->regs, 144);
	archive_fixed(archive, cpu->sregs, 320);
	archive_fixed(archive, cpu->xsave, 4096);
	archive_fixed(archive, cpu->xcrs, 392);
	archive_fixed(archive, cpu->debugregs, 128);
	archive_fixed(archive, cpu->lapic, 1024);
	archive_fixed(archive, cpu->events, 64);
	archive_field(archive, cpu->tsc_deadline);
}

static void archive_msr(uint32_t *index, uint64_t *value, bool *at_reset, struct archive *archive)
{
	archive_field(archive, *index);
	archive_field(archive, *value);
	archive_bool(archive, at_reset);
}

static void save_cpu(struct cpu_state *cpu, struct msr_set *set, struct archive *archive)
{
	archive_registers(cpu, archive);
	archive_field(archive, set->count);
	for (uint32_t i = 0; i < set->count; i++)
		archive_msr(&set->index[i], &cpu->msrs[i], &(bool){ cpu->msrs[i] == set->at_reset[i] },
		            archive);
}

static void load_msr(const struct msr_set *set, uint64_t *values, struct archive *archive)
{
	uint32_t index = 0, place = 0;
	bool at_reset = false;
	uint64_t value = 0;

	archive_msr(&index, &value, &at_reset, archive);
	while (place < set->count && set->index[place] != index)
		place++;
	if (place < set->count)
		values[place] = value;
	else if (!at_reset)
		archive_fail(
			archive,
			"the guest has set MSR %#x, which this host's KVM lacks; restore it on a host like the one that saved it",
			index);
}

/* KVM checks the registers when it is given them. */
static void load_vcpu(struct vcpu *vcpu, const struct msr_set *set, struct archive *archive)
{
	uint32_t count = 0;

	archive_registers(&vcpu->cpu, archive);
	cpu_suit_task_register(&vcpu->cpu, vcpu->vm->arch.amd);
	memcpy(vcpu->cpu.msrs, set->at_reset, sizeof(vcpu->cpu.msrs));
	archive_field(archive, count);
	for (uint32_t i = 0; i < count && !archive->failed; i++)
		load_msr(set, vcpu->cpu.msrs, archive);
}

void arch_archive_state(struct vm *vm, struct archive *archive)
{
	tsc_archive(vm, archive);
	for (unsigned int i = 0; i < vm->vcpu_count; i++) {
		if (archive->loading)
			load_vcpu(&vm->vcpus[i], &vm->arch.msrs, archive);
		else
			save_cpu(&vm->vcpus[i].cpu, &vm->arch.msrs, archive);
	}
}
