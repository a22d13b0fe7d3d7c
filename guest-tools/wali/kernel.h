/*
 * A module's handler runs only at a safe point, so a signal is held until then. A thread that holds one must
 * not begin to wait in the kernel, however late the signal came.
 */
#pragma once

#include <signal.h>

/* The call was not made, or is to be made again, once the held signal has been delivered. */
enum { ERESTARTSYS = 512 };

/* The number of the signal that this thread holds, or 0. */
extern __thread volatile sig_atomic_t held_signal;

/* Makes a system call with six arguments. Returns its result, -errno or -ERESTARTSYS. */
long kernel_call(long number, const long *arguments);
#define KERNEL(name, ...) kernel_call(SYS_##name, (const long[6]){ __VA_ARGS__ })

/* For a signal handler: if its thread is about to make such a call, it returns -ERESTARTSYS instead. */
void kernel_call_off(ucontext_t *context);
