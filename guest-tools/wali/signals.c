#include "signals.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fail.h"
#include "handler.h"
#include "instance.h"
#include "kernel.h"
#include "memory.h"

#define BIT(signal) (1ULL << ((signal)-1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE))

enum { LAST_SIGNAL = 64, SA_HAS_RESTORER = 0x04000000 };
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

static struct module_action actions[LAST_SIGNAL + 1];
/* hold() takes this lock too, so a thread must block signals first. */
static atomic_flag actions_lock;
/* The signals that have a handler. */
static _Atomic uint64_t handled;
/* glibc's sigaction refuses signals that musl uses, so ours is the kernel's, with glibc's way back from a
 * handler. */
static struct kernel_action model;
static atomic_int *holders;

/* A new thread's instance starts with the first thread's stack, and with no thread-local storage. */
static __thread uint32_t borrowed_stack;
static __thread struct held {
	siginfo_t info;
	struct module_action action;
	/* The masks that the handler's own is added to, and that is restored after it. */
	uint64_t mask_before, mask_after;
} held;

static void copy_action(struct module_action *to, const struct module_action *from)
{
	while (atomic_flag_test_and_set(&actions_lock))
		sched_yield();
	*to = *from;
	atomic_flag_clear(&actions_lock);
}

/* When it returns, all signals stay blocked, so the next waits in the kernel. */
static void hold(int number, siginfo_t *info, void *interrupted)
{
	ucontext_t *context = interrupted;
	uint64_t mask, all = ~FAULTS;

	memcpy(&mask, &context->uc_sigmask, sizeof(mask));
	memcpy(&context->uc_sigmask, &all, sizeof(all));
	held = (struct held){ *info, .mask_before = mask, .mask_after = mask };
	copy_action(&held.action, &actions[number]);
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
	atomic_flag_clear(&actions_lock);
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

static void deliver(bool in_leaf)
{
	while (held_signal && !instance_unwinding) {
		struct held taken = held;
		uint64_t itself = taken.action.flags & SA_NODEFER ? 0 : BIT(held_signal);

		held_signal = 0;
		--*holders;
		signals_set_mask(taken.mask_before | taken.action.mask | itself);
		handler_run(taken.action.handler, taken.action.flags, &taken.info, in_leaf);
		if (!instance_unwinding)
			signals_set_mask(taken.mask_after);
	}
}

void signals_deliver(void)
{
	deliver(false);
}

void signals_await_own_stack(void)
{
	borrowed_stack = instance_stack_pointer();
}

long hook_deliver(long *a)
{
	(void)a;
	if (held_signal && (!borrowed_stack || instance_stack_pointer() != borrowed_stack))
		deliver(false);
	return 0;
}

long hook_deliver_in_leaf(long *a)
{
	(void)a;
	deliver(true);
	return 0;
}

uint64_t signals_leave_to_others(void)
{
	uint64_t mask = signals_block();

	while (held_signal && !instance_unwinding) {
		deliver(true);
		if (!instance_unwinding)
			mask = signals_block();
	}
	if (!instance_unwinding)
		signals_set_mask(mask | handled);
	return mask;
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
	if (is_function(wanted->handler) || FAULTS & BIT(number)) {
		uint64_t mask = signals_block();

		copy_action(&actions[number], wanted);
		signals_set_mask(mask);
	}
	if (is_function(wanted->handler))
		handled |= BIT(number);
	else
		handled &= ~BIT(number);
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
