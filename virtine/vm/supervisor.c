#include "vm/supervisor.h"

#include <asm/processor-flags.h>
#include <sys/mman.h>

#include "base/util.h"

extern const uint8_t supervisor_code[], supervisor_code_end[];

/* SYSCALL and SYSRET fix this order. There is no 32-bit code segment for a program to jump to. */
enum { KERNEL_CS = 8, KERNEL_SS = 16, USER_SS = 24, USER_CS = 32, TASK = 40, USER_PRIVILEGE = 3 };
enum { EFER_SCE = 1, EFER_LME = 1 << 8, EFER_LMA = 1 << 10, EFER_NXE = 1 << 11 };
enum { CODE_TYPE = 0xb, DATA_TYPE = 3, BUSY_TASK_TYPE = 0xb, INTERRUPT_GATE = 0x8e, BREAKPOINT = 3 };
enum { MXCSR_OFFSET = 24, MXCSR_DEFAULT = 0x1f80 };

#define MSR_STAR 0xc0000081
#define MSR_LSTAR 0xc0000082
#define MSR_SYSCALL_MASK 0xc0000084

struct gate {
	uint16_t low, selector;
	uint8_t stack, type;
	uint16_t middle;
	uint32_t high, reserved;
};

struct __attribute__((packed)) task_state {
	uint8_t unused[36];
	uint64_t interrupt_stacks[7];
	uint8_t reserved[10];
	uint16_t io_bitmap;
};

struct code_page {
	uint8_t code[2048];
	struct gate idt[SUPERVISOR_EXCEPTIONS];
	uint64_t gdt[TASK / 8];
	struct task_state task;
};

void supervisor_install(struct address_space *space)
{
	const uint64_t base = space->end;
	struct code_page *page = (struct code_page *)(space->host + base);

	/* The descriptors are marked as accessed, or the CPU would write to this page. */
	*page = (struct code_page){
		.gdt = { [KERNEL_CS / 8] = 0x00af9b000000ffff,
		         [KERNEL_SS / 8] = 0x00cf93000000ffff,
		         [USER_SS / 8] = 0x00cff3000000ffff,
		         [USER_CS / 8] = 0x00affb000000ffff },
		.task.interrupt_stacks = { base + SUPERVISOR_MAILBOX + sizeof(struct mailbox) },
		/* It lies past the segment's end, so every port is closed to the program. */
		.task.io_bitmap = sizeof(struct task_state),
	};
	memcpy(page->code, supervisor_code, (uintptr_t)supervisor_code_end - (uintptr_t)supervisor_code);
	for (unsigned int vector = 0; vector < SUPERVISOR_EXCEPTIONS; vector++) {
		const uint64_t stub = base + vector * SUPERVISOR_STUB_SIZE;

		page->idt[vector] = (struct gate){
			.low = stub,
			.middle = stub >> 16,
			.high = stub >> 32,
			.selector = KERNEL_CS,
			.stack = 1,
			.type = INTERRUPT_GATE | (vector == BREAKPOINT ? USER_PRIVILEGE << 5 : 0),
		};
	}
	/* With a header of zeroes, XRSTOR reads only this, and gives all else its first value. */
	*(uint32_t *)(space->host + base + SUPERVISOR_VECTORS + MXCSR_OFFSET) = MXCSR_DEFAULT;
	space_map_supervisor(space, base, PROT_EXEC);
	space_map_supervisor(space, base + SUPERVISOR_MAILBOX, PROT_WRITE);
}

void supervisor_describe(const struct address_space *space, struct kvm_sregs *sregs)
{
	const struct kvm_segment flat = { .limit = UINT32_MAX, .present = 1, .s = 1, .g = 1 };
	const struct code_page *page = NULL;

	sregs->cs = sregs->ss = flat;
	sregs->cs.selector = KERNEL_CS;
	sregs->cs.type = CODE_TYPE;
	sregs->cs.l = 1;
	sregs->ss.selector = KERNEL_SS;
	sregs->ss.type = DATA_TYPE;
	sregs->ss.db = 1;
	sregs->ds = sregs->es = sregs->fs = sregs->gs = sregs->ldt = (struct kvm_segment){ .unusable = 1 };
	sregs->tr = (struct kvm_segment){ .base = space->end + offsetof(struct code_page, task),
		                          .limit = sizeof(page->task) - 1,
		                          .selector = TASK,
		                          .type = BUSY_TASK_TYPE,
		                          .present = 1 };
	sregs->gdt = (struct kvm_dtable){ .base = space->end + offsetof(struct code_page, gdt),
		                          .limit = sizeof(page->gdt) - 1 };
	sregs->idt = (struct kvm_dtable){ .base = space->end + offsetof(struct code_page, idt),
		                          .limit = sizeof(page->idt) - 1 };
	sregs->cr0 = X86_CR0_PE | X86_CR0_MP | X86_CR0_ET | X86_CR0_NE | X86_CR0_WP | X86_CR0_PG;
	sregs->cr3 = space_root(space);
	sregs->cr4 = X86_CR4_PAE | X86_CR4_OSFXSR | X86_CR4_OSXMMEXCPT | X86_CR4_OSXSAVE | X86_CR4_FSGSBASE;
	sregs->efer = EFER_SCE | EFER_LME | EFER_LMA | EFER_NXE;
}

void supervisor_list_msrs(const struct address_space *space, struct kvm_msr_entry msrs[SUPERVISOR_MSRS])
{
	const uint64_t below_user = (USER_SS - 8) | USER_PRIVILEGE;

	msrs[0] = (struct kvm_msr_entry){ MSR_STAR, .data = below_user << 48 | (uint64_t)KERNEL_CS << 32 };
	msrs[1] = (struct kvm_msr_entry){ MSR_LSTAR, .data = space->end + SUPERVISOR_SYSCALL };
	msrs[2] = (struct kvm_msr_entry){ MSR_SYSCALL_MASK, .data = X86_EFLAGS_TF | X86_EFLAGS_IF |
		                                                    X86_EFLAGS_DF | X86_EFLAGS_NT |
		                                                    X86_EFLAGS_AC };
}
