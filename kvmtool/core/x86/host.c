/* What x86 needs of the host, and can tell of it. */
#include <cpuid.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "core/arch.h"

enum { LEAF_AMD_FEATURES = 0x80000001, LEAF_BRAND = 0x80000002, ECX_VMX = 1 << 5, ECX_SVM = 1 << 2 };

const struct capability arch_capabilities[] = {
	CAPABILITY(KVM_CAP_SPLIT_IRQCHIP),
	CAPABILITY(KVM_CAP_TSC_DEADLINE_TIMER),
	CAPABILITY(KVM_CAP_EXCEPTION_PAYLOAD),
	CAPABILITY(KVM_CAP_X86_TRIPLE_FAULT_EVENT),
	CAPABILITY(KVM_CAP_SREGS2),
	CAPABILITY(KVM_CAP_VCPU_ATTRIBUTES),
	{ 0 },
};

const uint64_t arch_ioctls[] = {
	KVM_GET_MSR_INDEX_LIST,
	KVM_GET_SUPPORTED_CPUID,
	KVM_SET_TSS_ADDR,
	KVM_GET_CLOCK,
	KVM_SET_CLOCK,
	KVM_X86_SET_MSR_FILTER,
	KVM_NMI,
	KVM_KVMCLOCK_CTRL,
	KVM_SET_CPUID2,
	KVM_GET_REGS,
	KVM_SET_REGS,
	KVM_GET_SREGS2,
	KVM_SET_SREGS2,
	KVM_GET_MSRS,
	KVM_SET_MSRS,
	KVM_GET_XSAVE,
	KVM_SET_XSAVE,
	KVM_GET_XCRS,
	KVM_SET_XCRS,
	KVM_GET_LAPIC,
	KVM_SET_LAPIC,
	KVM_GET_DEBUGREGS,
	KVM_SET_DEBUGREGS,
	KVM_GET_MP_STATE,
	KVM_SET_MP_STATE,
	KVM_GET_VCPU_EVENTS,
	KVM_SET_VCPU_EVENTS,
	KVM_GET_TSC_KHZ,
	KVM_SET_TSC_KHZ,
	KVM_GET_DEVICE_ATTR,
	KVM_SET_DEVICE_ATTR,
	0,
};

const char *const arch_host_files[] = {
	"/sys/module/kvm_intel/parameters/ept",
	"/sys/module/kvm_amd/parameters/npt",
	NULL,
};

bool arch_shadows_paging(void)
{
	bool off = false;

	for (const char *const *path = arch_host_files; *path; path++) {
		int fd = open(*path, O_RDONLY | O_CLOEXEC);
		char value;

		off |= fd >= 0 && read(fd, &value, 1) == 1 && (value == 'N' || value == '0');
		fd_close(&fd);
	}
	return off;
}

static const char *remedy_for_no_kvm(void)
{
	unsigned int eax, ebx, ecx, edx;

	if (__get_cpuid(LEAF_FEATURES, &eax, &ebx, &ecx, &edx) && ecx & ECX_VMX)
		return "sudo modprobe kvm_intel; in a container, pass it /dev/kvm";
	if (__get_cpuid(LEAF_AMD_FEATURES, &eax, &ebx, &ecx, &edx) && ecx & ECX_SVM)
		return "sudo modprobe kvm_amd; in a container, pass it /dev/kvm";
	return "turn on VT-x or AMD-V in the firmware, or nested virtualization if this host is a VM";
}

struct host_cpu arch_describe_host(void)
{
	struct host_cpu cpu = { .kvm_remedy = remedy_for_no_kvm() };
	unsigned int brand[3][4] = { 0 };

	for (unsigned int i = 0; i < 3; i++)
		__get_cpuid(LEAF_BRAND + i, &brand[i][0], &brand[i][1], &brand[i][2], &brand[i][3]);
	memcpy(cpu.name, brand, sizeof(brand));
	return cpu;
}
