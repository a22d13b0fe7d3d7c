#include "kernel.h"

#include <stdint.h>

#include "wali_arch.h"

__thread volatile sig_atomic_t held_signal;

long enter_kernel(long number, const long *arguments, volatile sig_atomic_t *held);
extern const char kernel_checking[], kernel_entered[], kernel_refused[];

/* Local labels would not do: arm64 reaches them through the GOT, where they all come to share one entry. */
#define LABELS ".globl enter_kernel, kernel_checking, kernel_entered, kernel_refused\n"

__asm__(LABELS ENTER_KERNEL);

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
