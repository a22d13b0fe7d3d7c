#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "core/vm.h"

#define CR0_PAGING (UINT64_C(1) << 31)
#define CR4_FIVE_LEVELS (UINT64_C(1) << 12)
#define EFER_LONG_MODE (UINT64_C(1) << 10)
#define ENTRY_ADDRESS UINT64_C(0xffffffffff000)

enum { ENTRY_PRESENT = 1, ENTRY_LARGE = 1 << 7, PAGE_BITS = 12, LEVEL_BITS = 9 };
enum { CODE_BYTES = 32, STACK_WORDS = 16, PER_LINE = 4 };

/* Returns the byte at a linear address, or NULL. Knows only 64-bit paging. Prints its walk to `trace`. */
static const uint8_t *translate(const struct vcpu *vcpu, uint64_t address, FILE *trace)
{
	const struct kvm_sregs2 *sregs = &vcpu->cpu.sregs;
	const struct ram *ram = &vcpu->vm->ram;
	uint64_t entry = sregs->cr3;

	if (!(sregs->cr0 & CR0_PAGING))
		return ram_at(ram, address, 1);
	for (int level = sregs->cr4 & CR4_FIVE_LEVELS ? 5 : 4; sregs->efer & EFER_LONG_MODE; level--) {
		int shift = PAGE_BITS + (level - 1) * LEVEL_BITS;
		uint64_t index = (address >> shift) % (1 << LEVEL_BITS), within = (UINT64_C(1) << shift) - 1;
		const void *slot =
			ram_at(ram, (entry & ENTRY_ADDRESS) + index * sizeof(entry), sizeof(entry));

		if (!slot)
			break;
		memcpy(&entry, slot, sizeof(entry));
		if (trace)
			fprintf(trace, " level %d: %016" PRIx64, level, entry);
		if (!(entry & ENTRY_PRESENT))
			break;
		if (level == 1 || entry & ENTRY_LARGE)
			return ram_at(ram, (entry & ENTRY_ADDRESS & ~within) | (address & within), 1);
	}
	return NULL;
}

static void dump_word(const struct vcpu *vcpu, uint64_t address, unsigned int size, FILE *to)
{
	fputc(' ', to);
	while (size--) {
		const uint8_t *byte = translate(vcpu, address + size, NULL);

		if (byte)
			fprintf(to, "%02x", *byte);
		else
			fputs("??", to);
	}
}

static void dump_registers(const struct cpu_state *cpu, FILE *to)
{
	const struct kvm_regs *r = &cpu->regs;
	const struct kvm_sregs2 *s = &cpu->sregs;
	const struct {
		const char *name;
		uint64_t value;
	} all[] = {
		{ "rip", r->rip },        { "rsp", r->rsp },    { "rflags", r->rflags },
		{ "rax", r->rax },        { "rbx", r->rbx },    { "rcx", r->rcx },
		{ "rdx", r->rdx },        { "rsi", r->rsi },    { "rdi", r->rdi },
		{ "rbp", r->rbp },        { "r8", r->r8 },      { "r9", r->r9 },
		{ "r10", r->r10 },        { "r11", r->r11 },    { "r12", r->r12 },
		{ "r13", r->r13 },        { "r14", r->r14 },    { "r15", r->r15 },
		{ "cr0", s->cr0 },        { "cr2", s->cr2 },    { "cr3", s->cr3 },
		{ "cr4", s->cr4 },        { "efer", s->efer },  { "cs", s->cs.selector },
		{ "ss", s->ss.selector }, { "fs", s->fs.base }, { "gs", s->gs.base },
		{ "idt", s->idt.base },
	};

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		fprintf(to, "%7s %016" PRIx64 "%s", all[i].name, all[i].value,
		        (i + 1) % PER_LINE ? "" : "\n");
}

void arch_dump_cpu(const struct vcpu *vcpu, FILE *to)
{
	const struct cpu_state *cpu = &vcpu->cpu;
	uint64_t code = cpu->regs.rip + (cpu->sregs.cs.l ? 0 : cpu->sregs.cs.base);
	uint64_t stack = cpu->regs.rsp + (cpu->sregs.cs.l ? 0 : cpu->sregs.ss.base);

	fprintf(to, "vCPU %u\nRegisters:\n", vcpu->index);
	dump_registers(cpu, to);
	fputs("Code:\n", to);
	for (unsigned int i = 0; i < CODE_BYTES; i++)
		dump_word(vcpu, code + i, 1, to);
	fputs("\nStack:\n", to);
	for (unsigned int i = 0; i < STACK_WORDS; i++) {
		dump_word(vcpu, stack + i * sizeof(uint64_t), sizeof(uint64_t), to);
		fputs((i + 1) % PER_LINE ? "" : "\n", to);
	}
	fputs("Page tables at rip:\n", to);
	translate(vcpu, code, to);
	fputs("\n\n", to);
}
