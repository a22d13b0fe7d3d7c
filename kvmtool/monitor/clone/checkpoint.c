#include "monitor/clone/checkpoint.h"

#include <stdlib.h>

#include "monitor/monitor.h"

/* About how many pages can be compared in the time of one guest fault. */
enum { COMPARISONS_PER_FAULT = 8 };

static int remember(struct vm *vm, struct vcpu *asking_vcpu, struct error *error)
{
	struct checkpoint *point = &vm->checkpoint;

	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		point->vcpus[i] = (struct checkpoint_vcpu){ vm->vcpus[i].cpu, vm->vcpus[i].fork_request };
	point->devices = vm->devices;
	point->asking_vcpu = asking_vcpu;
	point->rewinds = 0;
	point->is_whole = virtio_checkpoint_all(&vm->virtio, error) == 0;
	return point->is_whole ? 0 : -1;
}

int checkpoint_create(struct vm *vm, struct error *error)
{
	struct checkpoint *point = &vm->checkpoint;

	if (machine_shadows_paging())
		return fail(
			error,
			"a reset needs EPT or NPT, which this host's KVM has off; see its module's parameters");
	if (origin_create(&point->origin, &vm->ram, error) < 0 || dirty_log_prepare(vm, error) < 0)
		return -1;
	point->vcpus = calloc(vm->vcpu_count, sizeof(*point->vcpus));
	return point->vcpus ? remember(vm, NULL, error) : fail_errno(error, "cannot make the checkpoint");
}

/* RAM must be as at the checkpoint. */
static void start_afresh(struct vm *vm)
{
	dirty_start_afresh(vm);
	vm->checkpoint.idle_pages = 0;
}

int checkpoint_advance(struct vm *vm, struct vcpu *asking_vcpu, size_t *pages, struct error *error)
{
	if (vm_save(vm, error) < 0 || dirty_collect(vm, error) < 0 || remember(vm, asking_vcpu, error) < 0)
		return -1;
	origin_advance(&vm->checkpoint.origin, &vm->ram);
	*pages = vm->ram.touched.count;
	start_afresh(vm);
	return 0;
}

/*
 * Jobs tend to write the same pages, so these are left writable and compared at each rewind. Once the
 * comparisons that found no change have cost as much as faults on the others would, KVM logs them all anew.
 */
static size_t rewind_ram(struct vm *vm)
{
	struct checkpoint *point = &vm->checkpoint;
	size_t changed = origin_restore(&point->origin, &vm->ram);

	point->idle_pages += vm->ram.touched.count - changed;
	if (point->idle_pages > changed * COMPARISONS_PER_FAULT)
		start_afresh(vm);
	return changed;
}

static int rewind_state(struct vm *vm, struct error *error)
{
	struct checkpoint *point = &vm->checkpoint;

	point->rewinds += point->rewinds < INT32_MAX;
	if (point->asking_vcpu)
		cpu_set_saved_answer(&point->vcpus[point->asking_vcpu->index].cpu, (int32_t)point->rewinds);
	for (unsigned int i = 0; i < vm->vcpu_count; i++) {
		if (cpu_rewind(&vm->vcpus[i], &point->vcpus[i].cpu, error) < 0)
			return -1;
		vm->vcpus[i].fork_request = point->vcpus[i].fork_request;
	}
	fork_queue_review_guest(vm);
	return devices_rewind(vm, &point->devices, error) < 0 ? -1 : virtio_rewind_all(vm, error);
}

int checkpoint_rewind(struct vm *vm, size_t *pages, struct error *error)
{
	if (!vm->checkpoint.is_whole)
		return fail(error, "the last checkpoint of '%s' failed; set another", vm->member.name);
	if (dirty_collect(vm, error) < 0 || origin_fetch(&vm->checkpoint.origin, &vm->ram, error) < 0)
		return -1;
	*pages = rewind_ram(vm);
	if (rewind_state(vm, error) == 0)
		return 0;
	vm_end(vm, EXIT_FATAL, "its reset failed halfway: %s", error->text);
	return -1;
}

void checkpoint_forget(struct vm *vm)
{
	free(vm->checkpoint.vcpus);
	vm->checkpoint = (struct checkpoint){ 0 };
}
