#include "platform/pc/entry.h"

#include <asm/processor-flags.h>
#include <string.h>

#include "base/util.h"
#include "core/vm.h"
#include "platform/pc/layout.h"

#define FLAT_CODE_32 UINT64_C(0x00cf9b000000ffff)
#define FLAT_CODE_64 UINT64_C(0x00af9b000000ffff)
#define FLAT_DATA UINT64_C(0x00cf93000000ffff)

enum { BOOT_CS = 0x10, BOOT_DS = 0x18, FLAT_BINARY_STACK = 0x8000 };
enum { EFER_LME = 1 << 8, EFER_LMA = 1 << 10, MTRR_ENABLE = 1 << 11, MTRR_WRITE_BACK = 6, FAST_STRINGS = 1 };
enum { TABLE_SIZE = 4096, TABLE_ENTRIES = 512, MAPPED_GIB = 4, PRESENT_WRITABLE = 3, LARGE_PAGE = 0x80 };

/* What firmware would have done on every CPU. */
static struct cpu_state *prepare_cpus(struct vm *vm)
{
	for (struct vcpu *vcpu = vm->vcpus; vcpu < vm->vcpus + vm->vcpu_count; vcpu++) {
		msr_set_bits(&vm->arch.msrs, vcpu->cpu.msrs, MSR_MTRR_DEFAULT_TYPE,
		             MTRR_ENABLE | MTRR_WRITE_BACK);
		msr_set_bits(&vm->arch.msrs, vcpu->cpu.msrs, MSR_MISC_ENABLE, FAST_STRINGS);
	}
	vm->vcpus[0].cpu.sregs.cr0 &= ~(X86_CR0_CD | X86_CR0_NW);
	return &vm->vcpus[0].cpu;
}

void entry_real_mode(struct vm *vm)
{
	struct cpu_state *cpu = prepare_cpus(vm);
	struct kvm_sregs2 *sregs = &cpu->sregs;
	struct kvm_segment *segments[] = { &sregs->cs, &sregs->ds, &sregs->es,
		                           &sregs->fs, &sregs->gs, &sregs->ss };

	for (size_t i = 0; i < ARRAY_SIZE(segments); i++) {
		segments[i]->selector = FLAT_BINARY >> 4;
		segments[i]->base = FLAT_BINARY;
	}
	cpu->regs = (struct kvm_regs){ .rflags = X86_EFLAGS_FIXED,
		                       .rsp = FLAT_BINARY_STACK,
		                       .rbp = FLAT_BINARY_STACK };
}

static struct kvm_segment flat_segment(uint16_t selector, uint64_t descriptor)
{
	return (struct kvm_segment){
		.selector = selector,
		.limit = UINT32_MAX,
		.type = descriptor >> 40 & 0xf,
		.l = descriptor >> 53 & 1,
		.db = descriptor >> 54 & 1,
		.s = 1,
		.present = 1,
		.g = 1,
	};
}

static struct kvm_sregs2 *enter_flat(struct vm *vm, uint64_t address, uint64_t code)
{
	const uint64_t gdt[] = { [BOOT_CS / 8] = code, [BOOT_DS / 8] = FLAT_DATA };
	struct cpu_state *cpu = prepare_cpus(vm);
	struct kvm_sregs2 *sregs = &cpu->sregs;

	memcpy(ram_at(&vm->ram, BOOT_GDT, sizeof(gdt)), gdt, sizeof(gdt));
	sregs->gdt = (struct kvm_dtable){ .base = BOOT_GDT, .limit = sizeof(gdt) - 1 };
	sregs->idt.limit = 0;
	sregs->cs = flat_segment(BOOT_CS, code);
	sregs->ds = sregs->es = sregs->fs = sregs->gs = sregs->ss = flat_segment(BOOT_DS, FLAT_DATA);
	sregs->cr0 |= X86_CR0_PE;
	cpu->regs = (struct kvm_regs){
		.rflags = X86_EFLAGS_FIXED, .rip = address, .rsi = BOOT_PARAMS, .rsp = BOOT_STACK
	};
	return sregs;
}

void entry_protected_mode(struct vm *vm, uint64_t address)
{
	enter_flat(vm, address, FLAT_CODE_32);
}

void entry_long_mode(struct vm *vm, uint64_t address)
{
	struct kvm_sregs2 *sregs = enter_flat(vm, address, FLAT_CODE_64);
	uint64_t *top = ram_at(&vm->ram, BOOT_PAGE_TABLES, (uint64_t)(2 + MAPPED_GIB) * TABLE_SIZE);
	uint64_t *gigabytes = top + TABLE_ENTRIES, *pages = gigabytes + TABLE_ENTRIES;

	top[0] = (BOOT_PAGE_TABLES + TABLE_SIZE) | PRESENT_WRITABLE;
	for (uint64_t i = 0; i < MAPPED_GIB; i++)
		gigabytes[i] = (BOOT_PAGE_TABLES + (2 + i) * TABLE_SIZE) | PRESENT_WRITABLE;
	for (uint64_t i = 0; i < (uint64_t)MAPPED_GIB * TABLE_ENTRIES; i++)
		pages[i] = i * 2 * MIB | LARGE_PAGE | PRESENT_WRITABLE;
	sregs->cr3 = BOOT_PAGE_TABLES;
	sregs->cr4 |= X86_CR4_PAE;
	sregs->cr0 |= X86_CR0_PG;
	sregs->efer |= EFER_LME | EFER_LMA;
}
