#include "signals.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fail.h"
#include "instance.h"
#include "kernel.h"
#include "memory.h"

#define BIT(signal) (1ULL << ((signal)-1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE))

enum { LAST_SIGNAL = 64, SA_HAS_RESTORER = 0x04000000, MIN_STACK = 2048, STACK_ALIGNMENT = 16 };
/* A function that calls no other uses this much below the stack pointer without moving it. */
enum { RED_ZONE = 128 };
/* 1 is a function's address in WebAssembly, so SIG_IGN is another number. */
enum { MODULE_DEFAULT = 0, MODULE_IGNORE = -2 };

struct module_action {
	int32_t handler;
	uint64_t flags;
	uint32_t restorer;
	uint64_t mask;
} __attribute__((packed));

struct kernel_action {
	void *handler;
	uint64_t flags;
	void *restorer;
	uint64_t mask;
};

struct module_stack {
	uint32_t start, flags, size;
};

/* What a handler gets on its stack. siginfo_t is laid out as the kernel's; there are no registers to show. */
struct frame {
	siginfo_t info;
	uint8_t context[1024];
};

static struct module_action actions[LAST_SIGNAL + 1];
/* glibc's sigaction refuses signals that musl uses, so ours is the kernel's, with glibc's way back from a
 * handler. */
static struct kernel_action model;
static atomic_int *holders;

static __thread struct module_stack alternate;
static __thread struct held {
	siginfo_t info;
	struct module_action action;
	/* The masks that the handler's own is added to, and that is restored after it. */
	uint64_t mask_before, mask_after;
} held;

/* When it returns, all signals stay blocked, so the next waits in the kernel. */
static void hold(int number, siginfo_t *info, void *interrupted)
{
	ucontext_t *context = interrupted;
	uint64_t mask, all = ~FAULTS;

	memcpy(&mask, &context->uc_sigmask, sizeof(mask));
	memcpy(&context->uc_sigmask, &all, sizeof(all));
	held = (struct held){ *info, actions[number], mask, mask };
	held_signal = number;
	++*holders;
	kernel_call_off(context);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	(void)context;
	if (info->si_code > 0) {
		memory_recover();
		/* Wasmtime does memory.copy and memory.fill in its own code, where it expects no fault. */
		if ((uintptr_t)info->si_addr - (uintptr_t)memory_base() < MEMORY_RESERVED)
			fail(STATUS_TRAP, "wasm trap: access to memory that is not mapped, or is protected");
	} else if (actions[number].handler == MODULE_IGNORE) {
		return;
	}
	signal(number, SIG_DFL);
	raise(number);
}

void signals_catch_faults(void)
{
	struct sigaction action = { .sa_sigaction = on_fault,
		                    .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK };

	for (int number = 1; number <= LAST_SIGNAL; number++)
		if (FAULTS & BIT(number))
			sigaction(number, &action, NULL);
	syscall(SYS_rt_sigaction, SIGSEGV, NULL, &model, sizeof(model.mask));
	signals_set_mask(signals_block());
}

void signals_count_in(void *counter)
{
	holders = counter;
}

void signals_after_fork(void)
{
	*holders = 0;
}

uint64_t signals_blockable(uint64_t mask)
{
	return mask & ~FAULTS;
}

uint64_t signals_block(void)
{
	uint64_t all = ~FAULTS, old;

	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &old, sizeof(old));
	return held_signal ? held.mask_after : old;
}

void signals_set_mask(uint64_t mask)
{
	mask = signals_blockable(mask);
	if (KERNEL(rt_sigprocmask, SIG_SETMASK, (long)&mask, 0, sizeof(mask)) == -ERESTARTSYS)
		held.mask_before = held.mask_after = mask;
}

void signals_came_under(uint64_t mask)
{
	held.mask_before = mask;
}

static bool is_on_alternate(uint32_t stack_pointer)
{
	return stack_pointer - alternate.start - 1 < alternate.size;
}

static void run_handler(int number, const struct held *taken)
{
	uint32_t interrupted = instance_stack_pointer(), top = interrupted - RED_ZONE, info = 0, context = 0;

	if (taken->action.flags & SA_ONSTACK && alternate.size && !is_on_alternate(interrupted))
		top = alternate.start + alternate.size;
	top &= -STACK_ALIGNMENT;
	if (interrupted && taken->action.flags & SA_SIGINFO) {
		info = top -= sizeof(struct frame);
		context = info + offsetof(struct frame, context);
		if (memory_write(top, &(struct frame){ .info = taken->info }, sizeof(struct frame)) < 0)
			fail(STATUS_TRAP, "the stack has no room for the handler of signal %d", number);
	}
	instance_set_stack_pointer(top);
	instance_call_pointer(taken->action.handler, "a signal handler",
	                      (uint32_t[3]){ number, info, context });
	if (!instance_unwinding)
		instance_set_stack_pointer(interrupted);
}

void signals_deliver(void)
{
	while (held_signal && !instance_unwinding) {
		int number = held_signal;
		struct held taken = held;
		uint64_t itself = taken.action.flags & SA_NODEFER ? 0 : BIT(number);

		held_signal = 0;
		--*holders;
		signals_set_mask(taken.mask_before | taken.action.mask | itself);
		run_handler(number, &taken);
		if (!instance_unwinding)
			signals_set_mask(taken.mask_after);
	}
}

static bool is_function(int32_t handler)
{
	return handler != MODULE_DEFAULT && handler != MODULE_IGNORE;
}

static long set_action(int number, const struct module_action *wanted)
{
	struct kernel_action action = { .restorer = model.restorer, .mask = ~FAULTS };

	if (number == SIGKILL || number == SIGSTOP)
		return -EINVAL;
	action.handler = is_function(wanted->handler) ? (void *)hold
	                 : wanted->handler            ? (void *)SIG_IGN
	                                              : (void *)SIG_DFL;
	action.flags = (model.flags & SA_HAS_RESTORER) | SA_SIGINFO | SA_ONSTACK |
	               (wanted->flags & (SA_RESTART | SA_RESETHAND | SA_NOCLDSTOP | SA_NOCLDWAIT));
	/* Whenever the kernel may call hold(), the table must have a function for it. */
	if (is_function(wanted->handler) || FAULTS & BIT(number))
		actions[number] = *wanted;
	if (FAULTS & BIT(number))
		return 0;
	/* Not KERNEL(): a held signal would have the call made again, and then the new action would be the
	 * old. */
	return syscall(SYS_rt_sigaction, number, &action, NULL, sizeof(action.mask)) < 0 ? -errno : 0;
}

long call_rt_sigaction(long *a)
{
	struct module_action wanted, old = { 0 };
	struct kernel_action current = { 0 };
	int number = a[0];
	long result;

	if (number < 1 || number > LAST_SIGNAL || a[3] != sizeof(old.mask))
		return -EINVAL;
	if (a[1] && memory_read(&wanted, a[1], sizeof(wanted)) < 0)
		return -EFAULT;
	result = KERNEL(rt_sigaction, number, 0, (long)&current, sizeof(current.mask));
	if (FAULTS & BIT(number) || current.handler == (void *)hold)
		old = actions[number];
	else
		old = (struct module_action){ current.handler ? MODULE_IGNORE : MODULE_DEFAULT,
			                      current.flags & ~(SA_SIGINFO | SA_ONSTACK), 0, 0 };
	if (result == 0 && a[1])
		result = set_action(number, &wanted);
	return result == 0 && a[2] ? memory_write(a[2], &old, sizeof(old)) : result;
}

/* The kernel's alternate stack is Wasmtime's. The module's is a place in linear memory. */
long call_sigaltstack(long *a)
{
	struct module_stack wanted, old = alternate;
	bool is_in_use = is_on_alternate(instance_stack_pointer());

	old.flags = is_in_use ? SS_ONSTACK : old.size ? 0 : SS_DISABLE;
	if (a[0]) {
		if (memory_read(&wanted, a[0], sizeof(wanted)) < 0)
			return -EFAULT;
		if (is_in_use)
			return -EPERM;
		if (wanted.flags > SS_DISABLE)
			return -EINVAL;
		if (wanted.flags == SS_DISABLE)
			wanted = (struct module_stack){ 0 };
		else if (wanted.size < MIN_STACK)
			return -ENOMEM;
		else if (memory_pointer(wanted.start, wanted.size) == MEMORY_OUTSIDE)
			return -EFAULT;
		alternate = wanted;
	}
	return a[1] ? memory_write(a[1], &old, sizeof(old)) : 0;
}
