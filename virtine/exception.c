#include "exception.h"

#include <signal.h>

#include "base/util.h"

enum { PAGE_FAULT = 14, FAULT_WRITE = 1 << 1, FAULT_FETCH = 1 << 4 };

static const struct kind {
	const char *name;
	int signal;
} kinds[SUPERVISOR_EXCEPTIONS] = {
	[0] = { "division error", SIGFPE },
	[1] = { "debug trap", SIGTRAP },
	[3] = { "breakpoint", SIGTRAP },
	[6] = { "illegal instruction", SIGILL },
	[12] = { "bad stack pointer", SIGBUS },
	[13] = { "general protection fault", SIGSEGV },
	[16] = { "floating-point exception", SIGFPE },
	[19] = { "floating-point exception", SIGFPE },
};

static void report_page_fault(struct process *process, const struct exception *exception)
{
	const bool is_overflow = process->task.stack_start - exception->cr2 - 1 < STACK_GUARD;
	const char *access = exception->code & FAULT_WRITE ? "write to" : "read of";

	process->call.result->signal = SIGSEGV;
	process->call.result->address = exception->cr2;
	process_fail(process, VIRTINE_FAULT, "%s: %s %#lx by the instruction at %#lx",
	             is_overflow ? "stack overflow" : "segmentation fault",
	             exception->code & FAULT_FETCH ? "jump to" : access, exception->cr2, exception->rip);
}

void exception_report(struct process *process, const struct exception *exception)
{
	const struct kind *kind = &kinds[exception->vector % ARRAY_SIZE(kinds)];

	if (exception->vector == PAGE_FAULT) {
		report_page_fault(process, exception);
		return;
	}
	process->call.result->signal = kind->signal ?: SIGSEGV;
	process->call.result->address = exception->rip;
	process_fail(process, VIRTINE_FAULT, "%s (exception %lu) at %#lx", kind->name ?: "fault",
	             exception->vector, exception->rip);
}
