#include "kernel.h"

#include <stdint.h>

__thread volatile sig_atomic_t held_signal;

long enter_kernel(long number, const long *arguments, volatile sig_atomic_t *held);
extern const char kernel_checking[], kernel_entered[], kernel_refused[];

/* Local labels would not do: arm64 reaches them through the GOT, where they all come to share one entry. */
#define LABELS ".globl enter_kernel, kernel_checking, kernel_entered, kernel_refused\n"

#if defined(__x86_64__)
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
__asm__(LABELS ".pushsection .text\n"
               "enter_kernel:\n"
               "	mov %rdi, %rax; mov %rdx, %rcx\n"
               "	mov 40(%rsi), %r9; mov 32(%rsi), %r8; mov 24(%rsi), %r10\n"
               "	mov 16(%rsi), %rdx; mov (%rsi), %rdi; mov 8(%rsi), %rsi\n"
               "kernel_checking:\n"
               "	cmpl $0, (%rcx); jne kernel_refused; syscall\n"
               "kernel_entered:\n"
               "	ret\n"
               "kernel_refused:\n"
               "	mov $-512, %rax; ret\n"
               ".popsection");
#elif defined(__aarch64__)
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
__asm__(LABELS ".pushsection .text\n"
               ".balign 4\n"
               "enter_kernel:\n"
               "	mov x8, x0; mov x9, x2\n"
               "	ldp x4, x5, [x1, 32]; ldp x2, x3, [x1, 16]; ldp x0, x1, [x1]\n"
               "kernel_checking:\n"
               "	ldr w9, [x9]; cbnz w9, kernel_refused; svc 0\n"
               "kernel_entered:\n"
               "	ret\n"
               "kernel_refused:\n"
               "	mov x0, -512; ret\n"
               ".popsection");
#endif

long kernel_call(long number, const long *arguments)
{
	return enter_kernel(number, arguments, &held_signal);
}

/* To restart a call for SA_RESTART, Linux goes back to its instruction, so that case is caught here too. */
void kernel_call_off(ucontext_t *context)
{
	uintptr_t next = PROGRAM_COUNTER(context);

	if (next >= (uintptr_t)kernel_checking && next < (uintptr_t)kernel_entered)
		PROGRAM_COUNTER(context) = (uintptr_t)kernel_refused;
}
