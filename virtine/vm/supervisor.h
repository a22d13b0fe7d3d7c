/*
 * The only guest code that runs in ring 0. It copies the program's registers to a mailbox at each system
 * call, leaves the VM, and does what the mailbox then says. So a call costs one KVM_RUN and no other ioctl.
 *
 * It has the two pages above the program's stack. One holds its code and the CPU's tables, and the other the
 * mailbox and the snapshot's vector registers, which take 2688 bytes with AVX-512.
 */
#pragma once

#define SUPERVISOR_MAILBOX 0x1000
#define SUPERVISOR_VECTORS 0x1400
#define SUPERVISOR_SIZE 0x2000

/* Offsets in its code */
#define SUPERVISOR_EXCEPTIONS 32
#define SUPERVISOR_STUB_SIZE 16
#define SUPERVISOR_START (SUPERVISOR_EXCEPTIONS * SUPERVISOR_STUB_SIZE)
#define SUPERVISOR_SYSCALL (SUPERVISOR_START + SUPERVISOR_STUB_SIZE)

/* It leaves the VM by a write to one of these. */
#define PORT_SYSCALL 0x10
#define PORT_EXCEPTION 0x11

/* Each of the second and third does what the one before it does, too. */
#define ACTION_RETURN 0       /* to the program, with the mailbox's registers */
#define ACTION_FLUSH 1        /* forget the page tables, which the host has changed */
#define ACTION_RESTART 2      /* load the snapshot's vector registers */
#define ACTION_SAVE_VECTORS 3 /* store them, and leave again */

#ifndef __ASSEMBLER__
#include <linux/kvm.h>

#include "vm/space.h"

/* supervisor.S counts on this order. SYSCALL leaves rip in rcx and the flags in r11. */
struct registers {
	uint64_t rax;
	uint64_t arguments[6]; /* rdi, rsi, rdx, r10, r8 and r9 */
	uint64_t rip, rflags, rsp, rbx, rbp, r12, r13, r14, r15, fs_base, gs_base;
};

struct mailbox {
	struct registers registers;
	uint64_t action;
	/* This is the stack for an exception, which the CPU aligns to 16 bytes. */
	_Alignas(16) struct exception {
		uint64_t cr2, vector, code, rip, cs, rflags, rsp, ss;
	} exception;
};

static inline struct mailbox *supervisor_mailbox(const struct address_space *space)
{
	return (struct mailbox *)(space->host + space->end + SUPERVISOR_MAILBOX);
}

/* Fills and maps its pages. */
void supervisor_install(struct address_space *space);

/* Sets a new vCPU's system registers, so that it can run the supervisor. */
void supervisor_describe(const struct address_space *space, struct kvm_sregs *sregs);

enum { SUPERVISOR_MSRS = 3 };
void supervisor_list_msrs(const struct address_space *space, struct kvm_msr_entry msrs[SUPERVISOR_MSRS]);
#endif
