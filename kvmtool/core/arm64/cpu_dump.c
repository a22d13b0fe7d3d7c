/* What `lkvm debug --dump` shows of a vCPU. */
#include <inttypes.h>

#include "base/util.h"
#include "core/arm64/registers.h"

enum { PER_LINE = 4, X_REGISTERS = 31 };

static const struct {
	const char *name;
	uint64_t id;
} named[] = {
	{ "pc", CORE_REGISTER(regs.pc) },          { "pstate", CORE_REGISTER(regs.pstate) },
	{ "sp_el0", CORE_REGISTER(regs.sp) },      { "sp_el1", CORE_REGISTER(sp_el1) },
	{ "elr", CORE_REGISTER(elr_el1) },         { "spsr", CORE_REGISTER(spsr[KVM_SPSR_EL1]) },
	{ "esr", ARM64_SYS_REG(3, 0, 5, 2, 0) },   { "far", ARM64_SYS_REG(3, 0, 6, 0, 0) },
	{ "sctlr", ARM64_SYS_REG(3, 0, 1, 0, 0) }, { "tcr", ARM64_SYS_REG(3, 0, 2, 0, 2) },
	{ "ttbr0", ARM64_SYS_REG(3, 0, 2, 0, 0) }, { "ttbr1", ARM64_SYS_REG(3, 0, 2, 0, 1) },
	{ "vbar", ARM64_SYS_REG(3, 0, 12, 0, 0) },
};

static void dump_register(const char *name, uint64_t value, unsigned int *count, FILE *to)
{
	fprintf(to, "%7s %016" PRIx64 "%s", name, value, ++*count % PER_LINE ? "" : "\n");
}

void arch_dump_cpu(const struct vcpu *vcpu, FILE *to)
{
	const struct cpu_state *cpu = &vcpu->cpu;
	unsigned int count = 0;
	char name[8];

	fprintf(to, "vCPU %u%s\nRegisters:\n", vcpu->index,
	        cpu->mp_state.mp_state == KVM_MP_STATE_STOPPED ? " (off)" : "");
	for (size_t i = 0; i < ARRAY_SIZE(named); i++) {
		const struct register_place *place = register_find(&vcpu->vm->arch, named[i].id);

		if (place)
			dump_register(named[i].name, cpu->words[place->word], &count, to);
	}
	for (unsigned int i = 0; i < X_REGISTERS; i++) {
		snprintf(name, sizeof(name), "x%u", i);
		dump_register(name, cpu->words[i], &count, to);
	}
	fputs("\n", to);
}
