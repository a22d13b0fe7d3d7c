/* The CPU's share of a saved VM, in a form that another host can load. See docs/internals/saved-state.md. */
#include <assert.h>

#include "base/util.h"
#include "core/arm64/counter.h"
#include "core/arm64/registers.h"

static_assert(KVM_ARM64_SVE_VLS_WORDS == 8 && sizeof(struct kvm_vcpu_events) == 64 &&
                      sizeof(struct gic_cpu) == 31 * 8 && sizeof(struct shared_state) == 55 * 8,
              "this would change the saved format");

void arch_archive_model(struct arch_state *arch, uint64_t ram_end, struct archive *archive)
{
	struct cpu_features *features = &arch->features;

	(void)ram_end;
	archive_bool(archive, &features->has_sve);
	archive_bool(archive, &features->has_pointer_authentication);
	archive_field(archive, features->vector_lengths);
	archive_field(archive, features->counter_hz);
	archive_field(archive, features->constant_count);
	if (!archive_expect(archive, features->constant_count <= CONSTANTS_MAX, "number of ID registers"))
		return;
	for (struct constant *constant = features->constants;
	     constant < features->constants + features->constant_count; constant++) {
		archive_field(archive, constant->id);
		archive_field(archive, constant->value);
		archive_expect(archive, register_bytes(constant->id) <= sizeof(constant->value),
		               "ID register");
	}
}

static void save_registers(struct cpu_state *cpu, struct arch_state *arch, struct archive *archive)
{
	archive_field(archive, arch->register_count);
	for (struct register_place *place = arch->registers; place < arch->registers + arch->register_count;
	     place++) {
		const size_t size = register_bytes(place->id);
		bool at_reset =
			!memcmp(&cpu->words[place->word], &arch->cpu_at_reset.words[place->word], size);

		archive_field(archive, place->id);
		archive_bool(archive, &at_reset);
		archive_bytes(archive, &cpu->words[place->word], size);
	}
}

static void load_register(struct cpu_state *cpu, const struct arch_state *arch, struct archive *archive)
{
	uint8_t unused[REGISTER_MOST_BYTES];
	const struct register_place *place;
	bool at_reset = false;
	uint64_t id = 0;

	archive_field(archive, id);
	archive_bool(archive, &at_reset);
	if (!archive_expect(archive, register_bytes(id) <= REGISTER_MOST_BYTES, "register"))
		return;
	place = register_find(arch, id);
	archive_bytes(archive, place ? (void *)&cpu->words[place->word] : unused, register_bytes(id));
	if (!place && !at_reset)
		archive_fail(
			archive,
			"the guest has set %s, which this host's KVM lacks; restore it on a host like the one that saved it",
			register_name(id).text);
}

static void load_registers(struct cpu_state *cpu, const struct arch_state *arch, struct archive *archive)
{
	uint32_t count = 0;

	*cpu = arch->cpu_at_reset;
	archive_field(archive, count);
	for (uint32_t i = 0; i < count && !archive->failed; i++)
		load_register(cpu, arch, archive);
}

/* KVM checks the values when it is given them. */
void arch_archive_state(struct vm *vm, struct archive *archive)
{
	counter_archive(&vm->arch, archive);
	archive_field(archive, vm->arch.shared);
	for (unsigned int i = 0; i < vm->vcpu_count; i++) {
		struct cpu_state *cpu = &vm->vcpus[i].cpu;

		if (archive->loading)
			load_registers(cpu, &vm->arch, archive);
		else
			save_registers(cpu, &vm->arch, archive);
		archive_field(archive, cpu->mp_state);
		archive_field(archive, cpu->events);
		archive_field(archive, cpu->gic);
	}
}
