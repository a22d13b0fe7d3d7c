#include "monitor/clone/checkpoint.h"

#include <string.h>

#include "monitor/build.h"
#include "monitor/clone/page_server.h"

struct checkpoint_devices {
	struct board_state board;
	struct guest_fork fork_requests[VCPU_MAX];
};

static int remember_devices(struct monitor *monitor, struct vcpu *asking_vcpu, struct error *error)
{
	struct checkpoint *point = &monitor->process.checkpoint;

	point->devices->board = monitor->machine.state;
	memcpy(point->devices->fork_requests, monitor->fork_requests, sizeof(monitor->fork_requests));
	point->asking_vcpu = asking_vcpu;
	point->rewinds = 0;
	point->is_whole = virtio_checkpoint_all(&monitor->machine.virtio, error) == 0;
	return point->is_whole ? 0 : -1;
}

int checkpoint_create(struct monitor *monitor, struct error *error)
{
	struct checkpoint *point = &monitor->process.checkpoint;
	const struct page_source source = { page_server_fetch, &point->page_server };

	if (snapshot_create(&point->snapshot, &monitor->vm, &source, error) < 0 ||
	    (point->page_server = page_server_start(&monitor->vm.ram, error)) < 0)
		return -1;
	point->devices = arena_alloc(&monitor->process.heap, sizeof(*point->devices));
	return point->devices ? remember_devices(monitor, NULL, error)
	                      : fail_errno(error, "cannot make the checkpoint");
}

int checkpoint_advance(struct monitor *monitor, struct vcpu *asking_vcpu, size_t *pages, struct error *error)
{
	if (snapshot_take(&monitor->process.checkpoint.snapshot, &monitor->vm, pages, error) < 0)
		return -1;
	return remember_devices(monitor, asking_vcpu, error);
}

/* A guest that set the checkpoint itself returns from that request again, with the count of rewinds. */
static int load_checkpoint(struct monitor *monitor, void *pages, struct error *error)
{
	struct checkpoint *point = &monitor->process.checkpoint;

	point->rewinds += point->rewinds < INT32_MAX;
	if (point->asking_vcpu)
		arch_set_saved_answer(&point->snapshot.cpus[point->asking_vcpu->index],
		                      (int32_t)point->rewinds);
	monitor->machine.state = point->devices->board;
	memcpy(monitor->fork_requests, point->devices->fork_requests, sizeof(monitor->fork_requests));
	console_drop_input(monitor);
	return snapshot_restore(&point->snapshot, &monitor->vm, pages, error);
}

int checkpoint_rewind(struct monitor *monitor, size_t *pages, struct error *error)
{
	const struct state_source source = { ATTACH_RESET, load_checkpoint, .context = pages };
	struct checkpoint *point = &monitor->process.checkpoint;

	if (!point->is_whole)
		return fail(error, "the last checkpoint of '%s' failed; set another", monitor->member.name);
	if (snapshot_prepare_restore(&point->snapshot, &monitor->vm, error) < 0)
		return -1;
	if (monitor_build(monitor, &source, error) == 0)
		return 0;
	monitor_end(monitor, EXIT_FATAL, "its reset failed halfway: %s", error->text);
	return -1;
}
