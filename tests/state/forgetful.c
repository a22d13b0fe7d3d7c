/* Linked into lkvm with --wrap, this leaves out of every clone the restore step that $FORGET names. */
#include <linux/kvm.h>
#include <stdbool.h>

#include "base/util.h"
#include "core/x86/msr.h"
#include "forgotten.h"

enum { VMGENID_SIZE = 16 };

int __real_ioctl(int fd, unsigned long request, void *argument);
ssize_t __real_getrandom(void *bytes, size_t size, unsigned int flags);

static const struct {
	unsigned long request;
	const char *step;
} whole_calls[] = {
	{ KVM_SET_CPUID2, "cpuid" },
	{ KVM_SET_DEVICE_ATTR, "tsc" },
	{ KVM_SET_CLOCK, "kvmclock" },
	{ KVM_SET_MP_STATE, "mp-state" },
	{ KVM_SET_REGS, "regs" },
	{ KVM_SET_SREGS2, "sregs" },
	{ KVM_SET_XSAVE, "xsave" },
	{ KVM_SET_XCRS, "xcrs" },
	{ KVM_SET_DEBUGREGS, "debugregs" },
	{ KVM_SET_LAPIC, "lapic" },
	{ KVM_SET_VCPU_EVENTS, "events" },
	{ KVM_KVMCLOCK_CTRL, "pause-flag" },
	{ KVM_SIGNAL_MSI, "vmgenid-interrupt" },
};

/* A clone inherits its source's count, so only a booted VM has 1. The keeper's idle VM does not count. */
static unsigned int vms_created;

static bool forgets(const char *step)
{
	return vms_created >= 2 && mark_if_chosen(step);
}

static bool forgets_msrs(const struct kvm_msrs *msrs)
{
	return forgets(msrs->nmsrs == 1 && msrs->entries[0].index == MSR_TSC_DEADLINE ? "tsc-deadline"
	                                                                              : "msrs");
}

static int set_sregs_but_task_register(int fd, struct kvm_sregs2 sregs)
{
	struct kvm_sregs2 at_reset;

	if (__real_ioctl(fd, KVM_GET_SREGS2, &at_reset) < 0)
		return -1;
	sregs.tr = at_reset.tr;
	sregs.tr.limit = 0; /* with no room for a bitmap, whatever memory is at the base */
	return __real_ioctl(fd, KVM_SET_SREGS2, &sregs);
}

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	int result;

	for (size_t i = 0; i < ARRAY_SIZE(whole_calls); i++)
		if (request == whole_calls[i].request && forgets(whole_calls[i].step))
			return 0;
	if (request == KVM_SET_MSRS && forgets_msrs(argument))
		return (int)((struct kvm_msrs *)argument)->nmsrs;
	if (request == KVM_SET_SREGS2 && forgets("task-register"))
		return set_sregs_but_task_register(fd, *(struct kvm_sregs2 *)argument);
	result = __real_ioctl(fd, request, argument);
	if (request == KVM_SET_TSS_ADDR && result >= 0)
		vms_created++;
	return result;
}

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned int flags)
{
	return size == VMGENID_SIZE && forgets("vmgenid-bytes") ? VMGENID_SIZE
	                                                        : __real_getrandom(bytes, size, flags);
}
