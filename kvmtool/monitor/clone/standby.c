#include "monitor/clone/standby.h"

#include <signal.h>
#include <unistd.h>

#include "base/title.h"
#include "base/util.h"
#include "monitor/clone/update.h"
#include "monitor/monitor.h"

struct standby {
	struct child child; /* filled in when the clone is asked for */
	int socket;
	bool follows; /* a live VM, whose state comes only with the order */
	bool is_taken;
	uint64_t *mapped; /* for update_load_pages() */
};

static struct standby *standby_of(void *child)
{
	return container_of(child, struct standby, child);
}

/* KVM is not given an old state, in which it might write to RAM where the guest no longer expects it. */
static int load_ahead(struct monitor *monitor, void *child, struct error *error)
{
	return (standby_of(child)->follows ? vm_load_model : vm_load)(&monitor->vm, error);
}

/*
 * Marks the pages that need no mapping after an update. A clone that is to report gets no bitmap, and so maps
 * none, since they would count as touched.
 */
static void note_mapped_pages(struct monitor *monitor, struct standby *standby)
{
	const struct ram *ram = &monitor->vm.ram;
	const struct working_set *set = &monitor->working_set;

	if (!standby->follows || monitor->process.survey)
		return;
	standby->mapped = arena_alloc(&monitor->process.heap, bitmap_bytes(ram_size(ram) / host_page()));
	for (uint32_t i = 0; standby->mapped && i < set->count; i++) {
		const uint64_t start =
			(uint8_t *)ram_at(ram, set->runs[i].first * GUEST_PAGE, 1) - ram->regions[0].host;

		for (uint64_t page = 0; set->runs[i].written && page < set->runs[i].count; page++)
			bit_set(standby->mapped, (start + page * GUEST_PAGE) / host_page());
	}
}

/* No event loop takes signals yet, and one left pending would end the clone just after it was taken. */
static void follow_until_ordered(struct monitor *monitor, struct standby *standby, struct update *update)
{
	struct error error;
	sigset_t blocked;
	int has_order;

	monitor_signals(&blocked);
	pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
	while (!(has_order = update_receive(standby->socket, update, &standby->child))) {
		if (update_load_pages(update, monitor, standby->mapped, &error) < 0)
			_exit(EXIT_FATAL);
		update_close(update);
	}
	if (has_order < 0)
		_exit(0);
	pthread_sigmask(SIG_BLOCK, &blocked, NULL);
}

static int catch_up(struct monitor *monitor, struct child *child, struct update *update, struct error *error)
{
	if (update_load_state(update, monitor, error) < 0 || child_begin(monitor, child, error) < 0 ||
	    update_load_pages(update, monitor, standby_of(child)->mapped, error) < 0)
		return -1;
	update_close(update);
	arena_free(standby_of(child)->mapped);
	ram_allow_huge_pages(&monitor->vm.ram, true);
	return vm_load(&monitor->vm, error);
}

static int await_order(struct monitor *monitor, void *context, struct error *error)
{
	struct standby *standby = standby_of(context);
	struct child *child = &standby->child;
	int64_t *phase_end = monitor->process.timing.phase_end;
	struct update update;

	note_mapped_pages(monitor, standby);
	if ((!standby->follows && working_set_touch(monitor, error) < 0) || vcpus_prime(monitor, error) < 0)
		return -1;
	if (fd_send(standby->socket, &(struct error){ 0 }, sizeof(struct error), NULL, 0) < 0)
		_exit(EXIT_FATAL);
	follow_until_ordered(monitor, standby, &update);
	standby->is_taken = true;
	child->timing.pooled = true;
	if (standby->follows ? catch_up(monitor, child, &update, error) < 0
	                     : child_begin(monitor, child, error) < 0 || vm_catch_up(&monitor->vm, error) < 0)
		return -1;
	phase_end[PHASE_CREATE_VM] = phase_end[PHASE_FORK];
	phase_end[PHASE_LOAD_STATE] = now_ns();
	return 0;
}

void standby_wait(struct monitor *monitor, int socket, int working_set_report)
{
	struct standby standby = { .socket = socket, .follows = !monitor_is_template(monitor) };
	const struct state_source source = { ATTACH_CLONE,
		                             load_ahead,
		                             .wait = await_order,
		                             .join = child_join,
		                             .timing = &monitor->process.timing,
		                             .context = &standby.child };
	struct error error = { 0 };

	monitor_leave_source(monitor, (int[]){ socket, working_set_report }, 2);
	setpgid(0, 0);
	title_set("lkvm: pool of %s", monitor->member.name);
	if (standby.follows)
		member_rank_as_clone(&monitor->member);
	survey_prepare(monitor, working_set_report, standby.follows);
	if (monitor_build(monitor, &source, &error) < 0) {
		if (standby.is_taken)
			child_give_up(monitor, standby.child.reports, standby.child.built, &error);
		fd_send(socket, &error, sizeof(error), NULL, 0);
		_exit(EXIT_FATAL);
	}
	child_finish(monitor, &standby.child);
	close(socket);
}
