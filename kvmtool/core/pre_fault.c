#include "core/pre_fault.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/io.h"
#include "core/vm.h"

int vm_pre_fault(const struct vm *vm, uint64_t address, uint64_t size)
{
	struct pre_fault range = { .address = address, .size = size };

	while (range.size)
		if (ioctl(vm->vcpus[0].fd, PRE_FAULT_MEMORY, &range) < 0)
			return -1;
	return 0;
}

static void find_counts(struct page_probe *probe, const struct kvm_stats_header *header)
{
	const size_t each = sizeof(struct kvm_stats_desc) + header->name_size;
	char *all = calloc(header->num_desc, each);

	if (all && io_read(probe->statistics, all, header->num_desc * each, header->desc_offset) == 0) {
		for (uint32_t i = 0; i < header->num_desc; i++) {
			const struct kvm_stats_desc *one = (void *)(all + i * each);

			if (!strcmp(one->name, ARCH_SMALL_PAGES_STATISTIC))
				probe->small_at = header->data_offset + one->offset;
			if (!strcmp(one->name, ARCH_HUGE_PAGES_STATISTIC))
				probe->huge_at = header->data_offset + one->offset;
		}
	}
	free(all);
}

bool probe_open(struct page_probe *probe, const struct vm *vm)
{
	struct kvm_stats_header header;

	*probe = (struct page_probe){ .statistics = ioctl(vm->fd, KVM_GET_STATS_FD, 0) };
	if (io_read(probe->statistics, &header, sizeof(header), 0) == 0)
		find_counts(probe, &header);
	if (!probe->small_at || !probe->huge_at)
		fd_close(&probe->statistics);
	return probe->statistics >= 0;
}

static bool has_grown(const struct page_probe *probe, off_t at, uint64_t *count)
{
	const uint64_t before = *count;

	return pread(probe->statistics, count, sizeof(*count), at) == sizeof(*count) && *count > before;
}

void probe_refresh(struct page_probe *probe)
{
	has_grown(probe, probe->small_at, &probe->small);
	has_grown(probe, probe->huge_at, &probe->huge);
}

enum probe_result probe_page(struct page_probe *probe, const struct vm *vm, uint64_t address)
{
	if (vm_pre_fault(vm, address, GUEST_PAGE) < 0)
		return PROBE_FAILED;
	if (has_grown(probe, probe->small_at, &probe->small))
		return PROBE_SMALL_PAGE;
	return has_grown(probe, probe->huge_at, &probe->huge) ? PROBE_HUGE_PAGE : PROBE_WAS_MAPPED;
}
