#include "core/kvm_pages.h"

#include <errno.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/util.h"

/*
 * KVM does not say where it maps them, and a confined process cannot read its own map. But the kernel picks
 * the same places as it would for us, so we try them out first.
 */
int kvm_pages_call(int vm, unsigned long request, uint64_t argument, size_t mappings, size_t pages,
                   bool *none)
{
	const size_t size = pages * host_page();
	void *places[KVM_PAGES_MOST_MAPPINGS];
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
