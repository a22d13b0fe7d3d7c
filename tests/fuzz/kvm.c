/* A KVM that takes anything and runs nothing. It checks that what each call points to is the caller's. */
#include <errno.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "core/pre_fault.h"
#include "fuzz.h"
#include "kvm.h"
#include "monitor/clone/page_server.h"
#include "monitor/monitor.h"
#include "wrap.h"

static struct kvm_regs registers;

void kvm_set_registers(const struct kvm_regs *values)
{
	registers = *values;
}

static int check_list(void *list, size_t entry_size)
{
	uint32_t count = *(uint32_t *)list;

	require(!__asan_region_is_poisoned(list, 2 * sizeof(count) + count * entry_size));
	return (int)count;
}

static int describe_cpu(struct kvm_cpuid2 *cpuid)
{
	static const uint32_t leaves[] = { 0, 1, 4, 7, 0xb, 0xd, 0x40000001, 0x80000001, 0x80000008 };

	cpuid->nent = ARRAY_SIZE(leaves);
	for (size_t i = 0; i < ARRAY_SIZE(leaves); i++)
		cpuid->entries[i] = (struct kvm_cpuid_entry2){ leaves[i], .eax = 46, .ecx = ~0U, .edx = ~0U };
	return 0;
}

static int list_msrs(struct kvm_msr_list *list)
{
	list->nmsrs = 2;
	list->indices[0] = 0xc0000081;
	list->indices[1] = 0x4b564d01;
	return 0;
}

static int new_object(void)
{
	int fd = memfd_create("kvm", MFD_CLOEXEC);

	require(ftruncate(fd, MIB) == 0);
	return fd;
}

int kvm_open(void)
{
	return new_object();
}

/* A tap is a socket here, and takes any setting too. */
WRAP(int, ioctl, int fd, unsigned long request, void *argument)
{
	if (request == TUNGETIFF)
		*(struct ifreq *)argument = (struct ifreq){ .ifr_flags = IFF_TAP | IFF_VNET_HDR };
	if (_IOC_TYPE(request) == SOCK_IOC_TYPE || (_IOC_TYPE(request) == 'T' && _IOC_SIZE(request)))
		return 0;
	if (_IOC_TYPE(request) != KVMIO)
		return real_ioctl(fd, request, argument);
	require(!__asan_region_is_poisoned(argument, _IOC_SIZE(request)));
	switch (request) {
	case KVM_GET_API_VERSION:
		return KVM_API_VERSION;
	case KVM_CHECK_EXTENSION:
		return 1;
	case KVM_CREATE_VM:
	case KVM_CREATE_VCPU:
		return new_object();
	case KVM_GET_VCPU_MMAP_SIZE:
		return 2 * GUEST_PAGE;
	case KVM_GET_TSC_KHZ:
		return 2000000;
	case KVM_GET_SUPPORTED_CPUID:
		return describe_cpu(argument);
	case KVM_SET_CPUID2:
		return check_list(argument, sizeof(struct kvm_cpuid_entry2)) < 0;
	case KVM_GET_MSR_INDEX_LIST:
		return list_msrs(argument);
	case KVM_GET_MSRS:
	case KVM_SET_MSRS:
		return check_list(argument, sizeof(struct kvm_msr_entry));
	case KVM_GET_REGS:
		*(struct kvm_regs *)argument = registers;
		return 0;
	case PRE_FAULT_MEMORY:
		return -1;
	default:
		if (_IOC_DIR(request) == _IOC_READ)
			memset(argument, 0, _IOC_SIZE(request));
		return 0;
	}
}

STAND_IN(bool, arch_shadows_paging, void)
{
	return false;
}

/*
 * A vCPU has no thread, and so is always parked. The event loop's thread serves its exits. A device's worker
 * is refused one, and does its job at once.
 */
WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument)
{
	int detached = PTHREAD_CREATE_JOINABLE;

	if (!fuzz_is_running())
		return real_pthread_create(thread, how, run, argument);
	if (how)
		pthread_attr_getdetachstate(how, &detached);
	return detached == PTHREAD_CREATE_DETACHED ? EAGAIN : 0;
}

STAND_IN(int, vcpus_prime, struct monitor *monitor, struct error *error)
{
	(void)monitor, (void)error;
	return 0;
}

STAND_IN(int64_t, vcpus_start, struct monitor *monitor)
{
	vcpus_release(monitor, HOLD_BUILDING);
	return now_ns();
}

/* With no process to keep the first checkpoint, all of it is copied at once. */
STAND_IN(int, snapshot_create, struct snapshot *snapshot, struct vm *vm, const struct page_source *source,
         struct error *error)
{
	(void)source;
	return real_snapshot_create(snapshot, vm, NULL, error);
}

STAND_IN(int, page_server_start, const struct ram *ram, struct error *error)
{
	(void)ram, (void)error;
	return new_object();
}

/* This fails if the monitor has written to a page without logging it. */
STAND_IN(int, snapshot_restore, struct snapshot *snapshot, struct vm *vm, size_t *pages, struct error *error)
{
	const int result = real_snapshot_restore(snapshot, vm, pages, error);

	require(memcmp(vm->ram.regions[0].host, snapshot->copies, ram_size(&vm->ram)) == 0);
	return result;
}
