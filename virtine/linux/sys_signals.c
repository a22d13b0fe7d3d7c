/* A program can ignore and block the signals that it sends itself, but no handler ever runs. */
#include <signal.h>

#include "base/util.h"
#include "linux/syscalls.h"

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))
#define UNSTOPPABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))
#define HARMLESS (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))

enum { SIGNALS = 64 };

struct kernel_action {
	uint64_t handler, flags, restorer, mask;
};

static long deliver_pending(struct process *process)
{
	struct task *task = &process->task;
	const uint64_t due = task->signals_pending & ~task->signals_blocked;
	const uint64_t felt = due & ~task->signals_ignored & (~HARMLESS | task->signals_handled);
	const int signal = __builtin_ffsll((long long)felt);

	task->signals_pending &= ~due;
	if (!signal)
		return 0;
	if (task->signals_handled & SIGNAL_BIT(signal) && signal != SIGABRT)
		return process_refuse(process, VIRTINE_UNSUPPORTED,
		                      "a virtine runs no handler for signal %d; use a clone, with lkvm serve",
		                      signal);
	process->call.result->signal = signal;
	process->call.result->address = process_registers(process)->rip;
	return process_fail(process, VIRTINE_FAULT, "the program ended with signal %d (%s) at %#lx", signal,
	                    strsignal(signal), process_registers(process)->rip);
}

/* A program that handles SIGPIPE is ready for the write to fail, which it does. */
long process_raise(struct process *process, int signal)
{
	if (signal < 0 || signal > SIGNALS)
		return -EINVAL;
	if (signal && !(signal == SIGPIPE && process->task.signals_handled & SIGNAL_BIT(SIGPIPE)))
		process->task.signals_pending |= SIGNAL_BIT(signal);
	return deliver_pending(process);
}

/* A handler's address is not kept, so it reads back as the default. */
static long set_action(struct process *process, int signal, uint64_t new, uint64_t old)
{
	struct task *task = &process->task;
	struct kernel_action action, before = { 0 };
	uint64_t bit;

	if (signal < 1 || signal > SIGNALS || (new &&SIGNAL_BIT(signal) & UNSTOPPABLE))
		return -EINVAL;
	bit = SIGNAL_BIT(signal);
	before.handler = (uintptr_t)(task->signals_ignored & bit ? SIG_IGN : SIG_DFL);
	if (new) {
		if (process_get(process, new, &action, sizeof(action)) < 0)
			return -EFAULT;
		task->signals_ignored &= ~bit;
		task->signals_handled &= ~bit;
		if (action.handler == (uintptr_t)SIG_IGN)
			task->signals_ignored |= bit;
		else if (action.handler != (uintptr_t)SIG_DFL)
			task->signals_handled |= bit;
	}
	return old ? process_put(process, old, &before, sizeof(before)) : 0;
}

static long set_mask(struct process *process, int how, uint64_t new, uint64_t old)
{
	const uint64_t before = process->task.signals_blocked;
	uint64_t set;

	if (new) {
		if (process_get(process, new, &set, sizeof(set)) < 0)
			return -EFAULT;
		if (how == SIG_BLOCK)
			set |= before;
		else if (how == SIG_UNBLOCK)
			set = before & ~set;
		else if (how != SIG_SETMASK)
			return -EINVAL;
		process->task.signals_blocked = set & ~UNSTOPPABLE;
	}
	return (old ? process_put(process, old, &before, sizeof(before)) : 0) ?: deliver_pending(process);
}

static long send_to(struct process *process, int target, int signal)
{
	if (target != PROCESS_ID && target != 0)
		return process_deny(process, "the program can signal only itself");
	return process_raise(process, signal);
}

long serve_signals(struct process *process, uint32_t number, const uint64_t *a)
{
	switch (number) {
	case SYS_rt_sigaction:
		return set_action(process, (int)a[0], a[1], a[2]);
	case SYS_rt_sigprocmask:
		return set_mask(process, (int)a[0], a[1], a[2]);
	case SYS_sigaltstack:
		return a[1] ? process_put(process, a[1], &(const stack_t){ .ss_flags = SS_DISABLE },
		                          sizeof(stack_t))
		            : 0;
	case SYS_kill:
	case SYS_tkill:
		return send_to(process, (int)a[0], (int)a[1]);
	case SYS_tgkill:
		return send_to(process, (int)a[1], (int)a[2]);
	default:
		return SYSCALL_UNKNOWN;
	}
}
