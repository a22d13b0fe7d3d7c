/* What arm64 needs of the host, and can tell of it. */
#include <sys/auxv.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "core/arch.h"

const struct capability arch_capabilities[] = {
	CAPABILITY(KVM_CAP_ARM_PSCI_0_2),     CAPABILITY(KVM_CAP_ARM_VM_IPA_SIZE),
	CAPABILITY(KVM_CAP_ARM_NISV_TO_USER), CAPABILITY(KVM_CAP_VCPU_EVENTS),
	CAPABILITY(KVM_CAP_COUNTER_OFFSET),   { 0 },
};

const uint64_t arch_ioctls[] = {
	KVM_CREATE_DEVICE,     KVM_GET_DEVICE_ATTR,        KVM_SET_DEVICE_ATTR,
	KVM_IRQ_LINE,          KVM_ARM_SET_COUNTER_OFFSET, KVM_ARM_VCPU_INIT,
	KVM_ARM_VCPU_FINALIZE, KVM_GET_REG_LIST,           KVM_GET_ONE_REG,
	KVM_SET_ONE_REG,       KVM_GET_MP_STATE,           KVM_SET_MP_STATE,
	KVM_GET_VCPU_EVENTS,   KVM_SET_VCPU_EVENTS,        0,
};

const char *const arch_host_files[] = { NULL };

bool arch_shadows_paging(void)
{
	return false;
}

struct host_cpu arch_describe_host(void)
{
	struct host_cpu cpu = {
		.kvm_remedy =
			"use a host that boots Linux at EL2, such as a bare-metal instance; in a container, pass it /dev/kvm",
	};
	uint64_t midr = 0;

	/* Linux answers for this register. */
	if (getauxval(AT_HWCAP) & HWCAP_CPUID)
		__asm__("mrs %0, midr_el1" : "=r"(midr));
	snprintf(cpu.name, sizeof(cpu.name), "arm64 with MIDR %#x and %u KiB pages", (unsigned int)midr,
	         (unsigned int)(host_page() / KIB));
	return cpu;
}
