/* What the WALI runtime needs to know of this architecture. */
#pragma once

/* What code that is compiled ahead of time may count on: a target, and then its features. */
#define COMPILER_TARGET "aarch64-unknown-linux-gnu"

/* The kernel's O_LARGEFILE. glibc's is 0. */
#define KERNEL_LARGEFILE 0400000

/* Where a signal handler's thread will go on. */
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)

/* enter_kernel(); see wali/kernel.c. */
#define ENTER_KERNEL                                                                                         \
	".pushsection .text\n"                                                                               \
	".balign 4\n"                                                                                        \
	"enter_kernel:\n"                                                                                    \
	"	mov x8, x0; mov x9, x2\n"                                                                          \
	"	ldp x4, x5, [x1, 32]; ldp x2, x3, [x1, 16]; ldp x0, x1, [x1]\n"                                    \
	"kernel_checking:\n"                                                                                 \
	"	ldr w9, [x9]; cbnz w9, kernel_refused; svc 0\n"                                                    \
	"kernel_entered:\n"                                                                                  \
	"	ret\n"                                                                                             \
	"kernel_refused:\n"                                                                                  \
	"	mov x0, -512; ret\n"                                                                               \
	".popsection"
