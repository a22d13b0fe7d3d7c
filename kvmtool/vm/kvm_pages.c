#include "vm/kvm_pages.h"

#include <errno.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vm/ram.h"

enum { MOST_MAPPINGS = 2, TASK_STATE_PAGES = 3 };

/*
 * KVM does not say where it maps them, and a confined process cannot read its own map. But the kernel picks
 * the same places as it would for us, so we try them out first.
 */
static int call(int vm, unsigned long request, uint64_t argument, size_t mappings, size_t size)
{
	void *places[MOST_MAPPINGS];
	int result, code;

	for (size_t i = 0; i < mappings; i++)
		places[i] = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t i = 0; i < mappings; i++)
		if (places[i] != MAP_FAILED)
			munmap(places[i], size);
	result = ioctl(vm, request, argument);
	code = errno;
	for (size_t i = 0; i < mappings; i++)
		if (places[i] != MAP_FAILED)
			madvise(places[i], size, MADV_DONTFORK);
	errno = code;
	return result;
}

/* Only a VM's first vCPU brings any. */
int kvm_pages_create_vcpu(int vm, unsigned int index)
{
	return call(vm, KVM_CREATE_VCPU, index, index ? 0 : MOST_MAPPINGS, PAGE);
}

int kvm_pages_set_task_state(int vm, uint64_t address)
{
	return call(vm, KVM_SET_TSS_ADDR, address, 1, TASK_STATE_PAGES * PAGE);
}
