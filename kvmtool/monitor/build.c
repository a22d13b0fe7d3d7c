#include "monitor/build.h"

#include "base/util.h"

static void note_end(const struct state_source *source, enum phase phase)
{
	if (source->timing)
		source->timing->phase_end[phase] = now_ns();
}

static int create(struct monitor *monitor, struct error *error)
{
	monitor->vm.hides_kvm_pages = true;
	if (monitor_begin_process(monitor, error) < 0 || vm_create(&monitor->vm, error) < 0)
		return -1;
	return vcpus_create_threads(monitor, error);
}

int monitor_build(struct monitor *monitor, const struct state_source *source, struct error *error)
{
	const struct network_status *network = &monitor->machine.network;
	const bool is_new = source->reason != ATTACH_RESET;

	if (is_new && create(monitor, error) < 0)
		return -1;
	note_end(source, PHASE_CREATE_VM);

	if (source->load(monitor, source->context, error) < 0)
		return -1;
	note_end(source, PHASE_LOAD_STATE);
	if (source->stays_frozen)
		return 0;

	working_set_map(monitor);
	if (source->wait && source->wait(monitor, source->context, error) < 0)
		return -1;
	note_end(source, PHASE_MAP_PAGES);

	fork_queue_review_guest(monitor);
	if (machine_attach_board(&monitor->machine, source->reason, error) < 0)
		return -1;
	note_end(source, PHASE_ATTACH);

	if ((source->join && source->join(monitor, source->context, error) < 0) ||
	    (is_new && server_attach(monitor, error) < 0) ||
	    machine_attach_bus(&monitor->machine, source->reason, error) < 0)
		return -1;
	if (is_new && (network->tap_count || network->forward_count))
		record_set_network(monitor->member.record, network);
	return 0;
}
