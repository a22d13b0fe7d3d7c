/* Linked into lkvm with --wrap, this leaves out or spoils the step that $FORGET names, once a guest has run.
 */
#include <errno.h>

#include "../state/forgotten.h"
#include "core/vm.h"

#define FIRST_KEY ARM64_SYS_REG(3, 0, 2, 1, 0)
#define LAST_KEY ARM64_SYS_REG(3, 0, 2, 3, 1)
#define TPIDR_EL1 ARM64_SYS_REG(3, 0, 13, 0, 4)

int __real_ioctl(int fd, unsigned long request, void *argument);
int __real_dirty_collect_bitmaps(struct vm *vm, struct error *error);
int __real_vcpu_enter(struct vcpu *vcpu);
int __real_arch_rewind_cpu(struct vcpu *vcpu, struct cpu_state *to, struct error *error);

/* A clone inherits the first. */
static _Atomic bool has_run, is_rewinding;

static bool forgets(const char *step)
{
	return has_run && mark_if_chosen(step);
}

static const char *step_of_register(uint64_t id)
{
	if (id == KVM_REG_ARM64_SVE_VLS)
		return "vector-lengths";
	if (id >= FIRST_KEY && id <= LAST_KEY)
		return "keys";
	if (id == KVM_REG_ARM_TIMER_CVAL || id == KVM_REG_ARM_TIMER_CTL)
		return "timer";
	if ((id & KVM_REG_SIZE_MASK) > KVM_REG_SIZE_U64)
		return "wide-registers";
	return id == TPIDR_EL1 ? "system-register" : "";
}

static const char *step_of_attribute(const struct kvm_device_attr *attribute)
{
	if (attribute->group == KVM_DEV_ARM_VGIC_GRP_DIST_REGS)
		return "distributor";
	if (attribute->group != KVM_DEV_ARM_VGIC_GRP_CTRL)
		return "";
	switch (attribute->attr) {
	case KVM_DEV_ARM_ITS_SAVE_TABLES:
		return "its-tables";
	case KVM_DEV_ARM_VGIC_SAVE_PENDING_TABLES:
		return "pending-tables";
	case KVM_DEV_ARM_ITS_CTRL_RESET:
		return "its-reset";
	default:
		return "";
	}
}

static const char *step_of(unsigned long request, const void *argument)
{
	switch (request) {
	case KVM_SET_ONE_REG:
		return step_of_register(((const struct kvm_one_reg *)argument)->id);
	case KVM_SET_DEVICE_ATTR:
		return step_of_attribute(argument);
	case KVM_ARM_SET_COUNTER_OFFSET:
		return "counter";
	case KVM_SET_MP_STATE:
		return "mp-state";
	case KVM_IRQ_LINE:
		return "vmgenid-interrupt";
	case KVM_ARM_VCPU_INIT:
		return is_rewinding ? "second-init" : "";
	default:
		return "";
	}
}

/* This saves vCPU 0's part of the GIC for every vCPU. */
static int get_attribute(int fd, struct kvm_device_attr attribute)
{
	if ((attribute.group == KVM_DEV_ARM_VGIC_GRP_REDIST_REGS && forgets("own-redistributor")) ||
	    (attribute.group == KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS && forgets("own-interface")))
		attribute.attr &= ~KVM_DEV_ARM_VGIC_V3_MPIDR_MASK;
	return __real_ioctl(fd, KVM_GET_DEVICE_ATTR, &attribute);
}

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	if (request == KVM_GET_DEVICE_ATTR)
		return get_attribute(fd, *(struct kvm_device_attr *)argument);
	return forgets(step_of(request, argument)) ? 0 : __real_ioctl(fd, request, argument);
}

int __wrap_vcpu_enter(struct vcpu *vcpu)
{
	has_run = true;
	if (vcpu->run->immediate_exit && vcpu->run->exit_reason == KVM_EXIT_MMIO && forgets("last-access"))
		return EINTR;
	return __real_vcpu_enter(vcpu);
}

int __wrap_arch_rewind_cpu(struct vcpu *vcpu, struct cpu_state *to, struct error *error)
{
	int result;

	is_rewinding = true;
	result = __real_arch_rewind_cpu(vcpu, to, error);
	is_rewinding = false;
	return result;
}

int __wrap_dirty_collect_bitmaps(struct vm *vm, struct error *error)
{
	return forgets("its-pages") ? 0 : __real_dirty_collect_bitmaps(vm, error);
}
