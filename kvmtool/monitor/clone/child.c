#include "monitor/clone/child.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/title.h"
#include "base/util.h"
#include "monitor/clone/restrictions.h"
#include "monitor/monitor.h"

static_assert(sizeof(struct clone_report) <= PIPE_BUF, "reports from several clones would be mixed");

void child_close_pipes(struct child *child)
{
	fd_close(&child->reports);
	fd_close(&child->built);
	fd_close(&child->barrier);
	fd_close(&child->working_set_report);
	restrictions_release(&child->order);
}

void child_report_failure(int reports, const struct error *error)
{
	PERSIST(write(reports, &(struct clone_report){ .failed = true, .error = *error },
	              sizeof(struct clone_report)));
}

/* Closing descriptors comes first, since their lack may be what went wrong. */
void child_give_up(struct monitor *monitor, int reports, int built, const struct error *error)
{
	fd_close_others((int[]){ monitor->member.keeper, reports, built }, 3);
	member_withdraw(&monitor->member);
	if (error)
		child_report_failure(reports, error);
	_exit(EXIT_FATAL);
}

/* Returns what the barrier shows: POLLIN once it is open, POLLHUP alone if the fork is off, or 0. */
static int poll_barrier(const struct child *child, int timeout_ms)
{
	struct pollfd barrier = { child->barrier, POLLIN, 0 };

	return PERSIST(poll(&barrier, 1, timeout_ms)) < 0 ? POLLHUP : barrier.revents;
}

/*
 * The source is running again by now, and this frozen copy of it makes the clones. It halves its share of
 * them with a child until there is a copy for each core. Each then forks its clones one by one, and becomes
 * the last.
 */
static uint32_t fork_clones(struct monitor *monitor, const struct child *child)
{
	uint32_t first = child->first, last = child->order.count, cores = monitor->host_cpus;
	struct error error;

	while (first < last) {
		uint32_t others_last = cores > 1 ? first + (last - first) / 2 : first;
		pid_t pid;

		if (poll_barrier(child, 0))
			_exit(EXIT_FATAL);
		pid = fork();
		if (pid < 0) {
			error_set_errno(&error, "cannot fork clone %u", first);
			child_give_up(monitor, child->reports, child->built, &error);
		}
		if (pid == 0)
			last = others_last;
		else
			first = others_last + 1;
		cores = (cores + 1) / 2;
	}
	return first;
}

static void give_answer(struct monitor *monitor, struct vcpu *vcpu, uint32_t index)
{
	struct guest_fork *request = &monitor->fork_requests[vcpu->index];

	if (!request->classic)
		arch_set_saved_answer(&vcpu->cpu, (int32_t)index);
	request->count = 0;
}

int child_begin(struct monitor *monitor, struct child *child, struct error *error)
{
	const struct fork_order *order = &child->order;
	const bool numbered = order->numbered && *order->name;
	char name[NAME_SIZE];
	const struct join_request request = { numbered ? name : order->name, order->timeout_ns,
		                              .waits = child->barrier >= 0, .owner = order->owner };

	monitor->process.timing = child->timing;
	monitor->process.timing.phase_end[PHASE_FORK] = now_ns();
	monitor->process.console.detached = order->detach;
	/* Its pool would have to wait for the survey. */
	if (order->pool)
		survey_skip_unless_first(monitor);
	if (child->asking_vcpu)
		give_answer(monitor, child->asking_vcpu, child->first);
	if (numbered && name_numbered(name, order->name, child->first, error) < 0)
		return -1;
	if (restrictions_adopt(monitor, &child->order, error) < 0)
		return -1;
	monitor->member.deadline = child->source_deadline;
	child->keeper_answer = member_join_begin(&monitor->member, &request, error);
	return child->keeper_answer < 0 ? -1 : rewind_prepare(monitor, order->resettable, error);
}

/* RAM and the devices have come through fork(2) as they were. */
static int load_state(struct monitor *monitor, void *child, struct error *error)
{
	(void)child;
	return vm_load(&monitor->vm, error);
}

/*
 * A lone clone's guest runs ahead of the keeper's answer. No exit is served until child_finish(), so a
 * refusal leaves no sign that it ran. One of several may not run yet, and only checks that it could.
 */
int child_join(struct monitor *monitor, void *context, struct error *error)
{
	const struct child *child = context;

	if (child->barrier < 0) {
		vcpus_defer_exits(monitor, true);
		monitor->process.timing.phase_end[PHASE_RUN] = vcpus_start(monitor);
		if (vcpus_check_start(monitor, error) < 0)
			return -1;
	} else if (!child->timing.pooled && vcpus_prime(monitor, error) < 0) {
		return -1;
	}
	return member_join_finish(&monitor->member, child->keeper_answer, error);
}

static void start_with_siblings(struct monitor *monitor, struct child *child)
{
	struct error error;

	PERSIST(write(child->built, "", 1));
	fd_close(&child->built);
	if (!(poll_barrier(child, -1) & POLLIN))
		child_give_up(monitor, child->reports, child->built, NULL);
	fd_close(&child->barrier);
	if (member_start_clock(&monitor->member, &error) < 0)
		child_give_up(monitor, child->reports, child->built, &error);
	monitor->process.timing.phase_end[PHASE_RUN] = vcpus_start(monitor);
}

static void report_start(struct monitor *monitor, const struct child *child)
{
	struct clone_report report = { .index = child->first,
		                       .pid = getpid(),
		                       .timing = monitor->process.timing,
		                       .network = monitor->machine.network };

	copy_text(report.name, monitor->member.name);
	record_set_timing(monitor->member.record, &monitor->process.timing);
	/* If its source has been killed, nobody would hear of it. */
	if (PERSIST(write(child->reports, &report, sizeof(report))) < 0 && errno == EPIPE)
		child_give_up(monitor, child->reports, -1, NULL);
	close(child->reports);
}

void child_finish(struct monitor *monitor, struct child *child)
{
	if (child->barrier < 0)
		vcpus_defer_exits(monitor, false);
	else
		start_with_siblings(monitor, child);
	live_pool_set_size(monitor, child->order.pool);
	report_start(monitor, child);
	title_set("lkvm: clone %s", monitor->member.name);
	survey_schedule(monitor);
}

static void make_clone(struct monitor *monitor, struct child *child)
{
	const struct state_source source = { ATTACH_CLONE, load_state, .join = child_join,
		                             .timing = &monitor->process.timing, .context = child };
	struct error error;

	if (child_begin(monitor, child, &error) < 0 || monitor_build(monitor, &source, &error) < 0)
		child_give_up(monitor, child->reports, child->built, &error);
	child_finish(monitor, child);
}

static void make_template(struct monitor *monitor, const struct child *child)
{
	const struct join_request request = { child->order.name, .owner = child->order.owner,
		                              .is_template = true };
	struct error error;

	if (member_join(&monitor->member, &request, &error) < 0 ||
	    template_become(monitor, child, &error) < 0)
		child_give_up(monitor, child->reports, child->built, &error);
}

void child_start(struct monitor *monitor, struct child *child)
{
	const bool is_of_live_vm = !monitor_is_template(monitor);
	const int kept[] = { child->reports, child->built, child->barrier, child->working_set_report,
		             child->order.narrows_network ? child->order.closed_set : -1 };
	uint32_t index;

	monitor_leave_source(monitor, kept, ARRAY_SIZE(kept));
	index = fork_clones(monitor, child);
	setpgid(0, 0);
	if (index != child->first)
		fd_close(&child->working_set_report);
	child->first = index;
	survey_prepare(monitor, child->working_set_report, is_of_live_vm);
	if (child->order.template)
		make_template(monitor, child);
	else
		make_clone(monitor, child);
}
