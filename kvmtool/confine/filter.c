#include "confine/filter.h"

#include <errno.h>

/* What a tracer makes of a call that it wants skipped, as strace does to inject a fault. */
enum { SKIPPED_CALL = -1 };

static void note(struct filter *filter, int result)
{
	if (result < 0 && !filter->failure)
		filter->failure = -result;
}

struct filter filter_begin(uint32_t otherwise)
{
	struct filter filter = { seccomp_init(otherwise), 0 };

	note(&filter, filter.rules ? 0 : -EOPNOTSUPP);
	note(&filter, seccomp_attr_set(filter.rules, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
	note(&filter, seccomp_attr_set(filter.rules, SCMP_FLTATR_API_SYSRAWRC, 1));
	note(&filter, seccomp_attr_set(filter.rules, SCMP_FLTATR_API_TSKIP, 1));
	note(&filter, seccomp_rule_add(filter.rules, SCMP_ACT_ALLOW, SKIPPED_CALL, 0));
	return filter;
}

void filter_add(struct filter *filter, uint32_t action, const int *calls, size_t count)
{
	for (size_t i = 0; i < count; i++)
		note(filter, seccomp_rule_add(filter->rules, action, calls[i], 0));
}

/* The kernel runs no filter for a call that is always allowed, so those with conditions go first. */
static void allow_if(struct filter *filter, int call, struct scmp_arg_cmp condition)
{
	note(filter, seccomp_rule_add_array(filter->rules, SCMP_ACT_ALLOW, call, 1, &condition));
	note(filter, seccomp_syscall_priority(filter->rules, call, call == SCMP_SYS(ioctl) ? 2 : 1));
}

void filter_add_values(struct filter *filter, int call, unsigned int argument, const uint64_t *values,
                       size_t count)
{
	for (size_t i = 0; i < count; i++)
		allow_if(filter, call, (struct scmp_arg_cmp){ argument, SCMP_CMP_EQ, values[i], 0 });
}

void filter_allow_bits(struct filter *filter, int call, unsigned int argument, uint64_t mask, uint64_t value)
{
	allow_if(filter, call, (struct scmp_arg_cmp){ argument, SCMP_CMP_MASKED_EQ, mask, value });
}

int filter_enforce(struct filter *filter, struct error *error)
{
	if (!filter->failure)
		note(filter, seccomp_load(filter->rules));
	seccomp_release(filter->rules);
	errno = filter->failure;
	if (errno)
		return fail_errno(error,
		                  "cannot confine the VM, which only --no-confine does without: seccomp");
	return 0;
}
