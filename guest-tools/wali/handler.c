#include "handler.h"

#include <errno.h>
#include <stddef.h>
#include <sys/mman.h>

#include "fail.h"
#include "instance.h"
#include "mapping.h"
#include "memory.h"

enum { MIN_STACK = 2048, STACK_ALIGNMENT = 16, NEW_STACK_SIZE = 256 << 10 };

struct module_stack {
	uint32_t start, flags, size;
};

/* What a handler gets on its stack. siginfo_t is laid out as the kernel's; there are no registers to show. */
struct frame {
	siginfo_t info;
	uint8_t context[1024];
};

static __thread struct module_stack alternate;
/* Whether a handler that is still running has interrupted code on that stack. */
static __thread bool is_alternate_interrupted;

static bool is_alternate_in_use(void)
{
	return is_alternate_interrupted || instance_stack_pointer() - alternate.start - 1 < alternate.size;
}

static void call_on_stack(uint32_t top, uint32_t function, uint64_t flags, const siginfo_t *info)
{
	uint32_t interrupted = instance_stack_pointer(), arguments[3] = { info->si_signo };
	bool was_interrupted = is_alternate_interrupted;

	top &= -STACK_ALIGNMENT;
	if (interrupted && flags & SA_SIGINFO) {
		arguments[1] = top -= sizeof(struct frame);
		arguments[2] = top + offsetof(struct frame, context);
		if (memory_write(top, &(struct frame){ .info = *info }, sizeof(struct frame)) < 0)
			fail(STATUS_TRAP, "the stack has no room for the handler of signal %d",
			     info->si_signo);
	}
	is_alternate_interrupted = is_alternate_in_use();
	instance_set_stack_pointer(top);
	instance_call_pointer(function, "a signal handler", arguments);
	is_alternate_interrupted = was_interrupted;
	if (!instance_unwinding)
		instance_set_stack_pointer(interrupted);
}

static void call_on_new_stack(uint32_t function, uint64_t flags, const siginfo_t *info)
{
	long start = call_mmap(
		(long[6]){ 0, NEW_STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS });

	if (start < 0 || call_mprotect((long[6]){ start, MEMORY_PAGE, PROT_NONE }) < 0)
		fail(STATUS_TRAP, "no memory is left for the handler of signal %d", info->si_signo);
	call_on_stack(start + NEW_STACK_SIZE, function, flags, info);
	call_munmap((long[6]){ start, NEW_STACK_SIZE });
}

void handler_run(uint32_t function, uint64_t flags, const siginfo_t *info, bool in_leaf)
{
	if (flags & SA_ONSTACK && alternate.size && !is_alternate_in_use())
		call_on_stack(alternate.start + alternate.size, function, flags, info);
	else if (in_leaf && instance_stack_pointer())
		call_on_new_stack(function, flags, info);
	else
		call_on_stack(instance_stack_pointer(), function, flags, info);
}

/* The kernel's alternate stack is Wasmtime's. The module's is a place in linear memory. */
long call_sigaltstack(long *a)
{
	struct module_stack wanted, old = alternate;
	bool is_in_use = is_alternate_in_use();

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
