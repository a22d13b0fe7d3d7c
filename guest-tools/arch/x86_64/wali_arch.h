/* What the WALI runtime needs to know of this architecture. */
#pragma once

/* What code that is compiled ahead of time may count on: a target, and then its features. */
#define COMPILER_TARGET                                                                                      \
	"x86_64-unknown-linux-gnu", "has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_popcnt"

/* The kernel's O_LARGEFILE. glibc's is 0. */
#define KERNEL_LARGEFILE 0100000

/* Where a signal handler's thread will go on. */
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])

/* enter_kernel(); see wali/kernel.c. */
#define ENTER_KERNEL                                                                                         \
	".pushsection .text\n"                                                                               \
	"enter_kernel:\n"                                                                                    \
	"	mov %rdi, %rax; mov %rdx, %rcx\n"                                                                  \
	"	mov 40(%rsi), %r9; mov 32(%rsi), %r8; mov 24(%rsi), %r10\n"                                        \
	"	mov 16(%rsi), %rdx; mov (%rsi), %rdi; mov 8(%rsi), %rsi\n"                                         \
	"kernel_checking:\n"                                                                                 \
	"	cmpl $0, (%rcx); jne kernel_refused; syscall\n"                                                    \
	"kernel_entered:\n"                                                                                  \
	"	ret\n"                                                                                             \
	"kernel_refused:\n"                                                                                  \
	"	mov $-512, %rax; ret\n"                                                                            \
	".popsection"
