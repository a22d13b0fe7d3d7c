#include "core/kvm_pages.h"

#include <errno.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "core/ram.h"

enum { MOST_MAPPINGS = 2, TASK_STATE_PAGES = 3 };

/*
 * KVM does not say where it maps them, and a confined process cannot read its own map. But the kernel picks
 * the same places as it would for us, so we try them out first.
 */
static int call(int vm, unsigned long request, uint64_t argument, size_t mappings, size_t size, bool *none)
{
	void *places[MOST_MAPPINGS];
	size_t absent = 0;
	int result, code;

	if (*none || !mappings)
		return ioctl(vm, request, argument);
	for (size_t i = 0; i < mappings; i++)
		places[i] = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (size_t i = 0; i < mappings; i++)
		if (places[i] != MAP_FAILED)
			munmap(places[i], size);
	result = ioctl(vm, request, argument);
	code = errno;
	for (size_t i = 0; i < mappings; i++)
		absent += places[i] != MAP_FAILED && madvise(places[i], size, MADV_DONTFORK) < 0 &&
		          errno == ENOMEM;
	*none = result >= 0 && absent == mappings;
	errno = code;
	return result;
}

/* Only a VM's first vCPU brings any. */
int kvm_pages_create_vcpu(struct kvm_pages *pages, int vm, unsigned int index)
{
	return call(vm, KVM_CREATE_VCPU, index, index ? 0 : MOST_MAPPINGS, PAGE, &pages->none_for_vcpu);
}

int kvm_pages_set_task_state(struct kvm_pages *pages, int vm, uint64_t address)
{
	return call(vm, KVM_SET_TSS_ADDR, address, 1, TASK_STATE_PAGES * PAGE, &pages->none_for_task_state);
}
