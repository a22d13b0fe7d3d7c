/* Where CPUs and interrupts enter the guest. */
#include "platform/pc/layout.h"

#define STACK_SHIFT 14

	.text
	.globl _start
_start:
	mov $stacks + (1 << STACK_SHIFT), %esp
	mov %rsi, %rdi
	call guest_main

/* Copied to the start of a page in the first megabyte. It goes straight from real mode to long mode. */
	.globl trampoline, trampoline_end
	.code16
trampoline:
	lgdtl %cs:boot_gdt - trampoline
	mov $0x20, %eax /* PAE */
	mov %eax, %cr4
	mov $BOOT_PAGE_TABLES, %eax
	mov %eax, %cr3
	mov $0xc0000080, %ecx
	rdmsr
	or $0x100, %eax /* LME */
	wrmsr
	mov $0x80000011, %eax /* PG, ET and PE */
	mov %eax, %cr0
	ljmpl $0x10, $secondary_start
boot_gdt:
	.word 0x1f
	.long BOOT_GDT
trampoline_end:

	.code64
secondary_start:
	mov $0x18, %eax
	mov %eax, %ss
	mov %eax, %ds
	mov %eax, %es
	mov $1, %eax
	cpuid
	shr $24, %ebx
	lea 1(%rbx), %esp
	shl $STACK_SHIFT, %esp
	add $stacks, %esp
	mov %ebx, %edi
	call secondary_main

	.macro gate name, vector
	.globl \name
\name:
	.irp reg, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	push %\reg
	.endr
	mov $\vector, %edi
	call on_interrupt
	.irp reg, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
	pop %\reg
	.endr
	iretq
	.endm

	gate gate_nmi, 2
	gate gate_a, 0x50
	gate gate_b, 0x60

/* Steps over a refused RDMSR or WRMSR, and counts it. Any other fault ends the VM. */
	.globl gate_protection
gate_protection:
	mov %rax, (%rsp)
	mov 8(%rsp), %rax
	movzwl (%rax), %eax
	or $0x0200, %eax
	cmp $0x320f, %eax
	jne 1f
	pop %rax
	addq $2, (%rsp)
	incq interrupts_taken + 13 * 8
	iretq
1:	lidt no_table
	ud2

	.bss
no_table:
	.skip 10
	.balign 16
stacks:
	.skip 32 << STACK_SHIFT
