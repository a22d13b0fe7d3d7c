/* hold_general_registers(uint64_t held[14]): fills the registers, waits for a question, and stores them. */
#include "platform/pc/layout.h"

#define HELD rbx, rcx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15

	.text
	.globl hold_general_registers
hold_general_registers:
	.irp reg, rbx, rbp, r12, r13, r14, r15, rdi
	push %\reg
	.endr
	.set number, 1
	.irp reg, HELD
	movabs $number * 0x0101010101010101, %\reg
	.set number, number + 1
	.endr
	std
	mov $UART0_PORT, %edx
	.irp byte, 'r', 'e', 'a', 'd', 'y', 10
	mov $\byte, %al
	out %al, %dx
	.endr
	mov $UART0_PORT + 5, %edx
1:	in %dx, %al
	test $1, %al
	jz 1b
	pop %rax
	.irp reg, HELD
	mov %\reg, (%rax)
	add $8, %rax
	.endr
	pushf
	pop (%rax)
	cld
	.irp reg, r15, r14, r13, r12, rbp, rbx
	pop %\reg
	.endr
	ret
