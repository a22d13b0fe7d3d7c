#include "jumps.h"

#include "fail.h"
#include "instance.h"
#include "memory.h"
#include "signals.h"

/* What a jmp_buf holds. A forged one can lead only to a call of setjmp in a function that is still running.
 */
struct target {
	uint64_t frame, mask;
	uint32_t site, stack_pointer, has_mask, value;
};

static __thread struct target under_way;

long hook_setjmp(long *a)
{
	struct target target = { .has_mask = a[1] != 0, .frame = a[2], .site = a[3] };

	if (a[4])
		return a[4] >> 32;
	target.stack_pointer = instance_stack_pointer();
	if (target.has_mask)
		signals_set_mask(target.mask = signals_block());
	if (memory_write(a[0], &target, sizeof(target)) < 0)
		fail(STATUS_TRAP, "setjmp was given a bad address");
	return 0;
}

long hook_catch(long *a)
{
	if (under_way.frame != (uint64_t)a[0])
		return 0;
	under_way.frame = 0;
	instance_set_stack_pointer(under_way.stack_pointer);
	if (under_way.has_mask)
		signals_set_mask(under_way.mask);
	return (uint64_t)under_way.value << 32 | under_way.site;
}

long call_longjmp(long *a)
{
	if (memory_read(&under_way, a[0], sizeof(under_way)) < 0)
		fail(STATUS_TRAP, "longjmp was given a bad address");
	under_way.value = a[1] ?: 1;
	instance_throw();
	return 0;
}

long call_setjmp(long *a)
{
	(void)a;
	fail(STATUS_TRAP, "setjmp was called through a pointer");
}
