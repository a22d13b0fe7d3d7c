/* See supervisor.h. To the host this is data, which supervisor_install() copies into the guest. */
#include "vm/supervisor.h"

#define SLOT(n) (base + SUPERVISOR_MAILBOX + 8 * (n))(%rip)
#define FS_BASE SLOT(16)
#define GS_BASE SLOT(17)
#define ACTION SLOT(18)
#define VECTORS (base + SUPERVISOR_VECTORS)(%rip)
#define REGISTERS rax, rdi, rsi, rdx, r10, r8, r9, rcx, r11, rsp, rbx, rbp, r12, r13, r14, r15
/* A bit for each exception that comes with an error code. */
#define WITH_ERROR_CODE 0x60227d00

	.section .rodata
	.globl supervisor_code, supervisor_code_end
	.hidden supervisor_code, supervisor_code_end
supervisor_code:
base:
	vector = 0
	.rept SUPERVISOR_EXCEPTIONS
	.if ((WITH_ERROR_CODE >> vector) & 1) == 0
	push $0
	.endif
	push $vector
	jmp exception
	vector = vector + 1
	.org base + vector * SUPERVISOR_STUB_SIZE
	.endr

	.org base + SUPERVISOR_START
	jmp obey

	.org base + SUPERVISOR_SYSCALL
	slot = 0
	.irp register, REGISTERS
	mov %\register, SLOT(slot)
	slot = slot + 1
	.endr
	rdfsbase %rax
	mov %rax, FS_BASE
	rdgsbase %rax
	mov %rax, GS_BASE
leave:
	out %al, $PORT_SYSCALL
obey:
	mov ACTION, %ecx
	movl $ACTION_RETURN, ACTION
	cmp $ACTION_FLUSH, %ecx
	jb return
	je flush
	mov $-1, %eax
	mov $-1, %edx
	cmp $ACTION_RESTART, %ecx
	je restart
	xsave64 VECTORS
	jmp leave

restart:
	/* On AMD, XRSTOR leaves the last x87 instruction's addresses as they were. */
	fninit
	xrstor64 VECTORS
	/* A program can hide a few bits in each selector. */
	xor %eax, %eax
	.irp selector, ds, es, fs, gs
	mov %eax, %\selector
	.endr
flush:
	mov %cr3, %rax
	mov %rax, %cr3
return:
	mov FS_BASE, %rax
	wrfsbase %rax
	mov GS_BASE, %rax
	wrgsbase %rax
	slot = 0
	.irp register, REGISTERS
	mov SLOT(slot), %\register
	slot = slot + 1
	.endr
	sysretq

/* The host never runs a VM again after this. */
exception:
	mov %cr2, %rax
	push %rax
	out %al, $PORT_EXCEPTION
supervisor_code_end:

	.section .note.GNU-stack, "", @progbits
