#include "monitor/clone/child.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/monitor.h"

static_assert(sizeof(struct clone_report) <= PIPE_BUF, "reports from several clones would be mixed");

/* Closing descriptors comes first, since their lack may be what went wrong. */
void child_give_up(struct vm *vm, int reports, int built, const struct error *error)
{
	fd_close_others((int[]){ vm->member.keeper, reports, built }, 3);
	member_withdraw(&vm->member);
	if (error)
		PERSIST(write(reports, &(struct clone_report){ .failed = true, .error = *error },
		              sizeof(struct clone_report)));
	_exit(EXIT_FATAL);
}

/* Whatever else is open is the source's: using it would reach the source, and holding it keep it alive. */
void child_leave_source(struct vm *vm, const int *keep, size_t count)
{
	struct fd_list all = { 0 };

	fd_list_add(&all, vm->kvm);
	fd_list_add(&all, vm->member.keeper);
	if (vm->ram.file.is_open)
		fd_list_add(&all, vm->ram.file.fd);
	for (size_t i = 0; i < count; i++)
		fd_list_add(&all, keep[i]);
	virtio_inherit_all(&vm->virtio, &all);
	fd_list_close_others(&all);
	vm_forget(vm);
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
static uint32_t multiply(struct vm *vm, const struct child *child)
{
	uint32_t first = child->first, last = child->order.count, cores = vm->host_cpus;
	struct error error;

	while (first < last) {
		uint32_t others_last = cores > 1 ? first + (last - first) / 2 : first;
		pid_t pid;

		if (poll_barrier(child, 0))
			_exit(EXIT_FATAL);
		pid = fork();
		if (pid < 0) {
			error_set_errno(&error, "cannot fork clone %u", first);
			child_give_up(vm, child->reports, child->built, &error);
		}
		if (pid == 0)
			last = others_last;
		else
			first = others_last + 1;
		cores = (cores + 1) / 2;
	}
	return first;
}

static int begin_to_join(struct vm *vm, const struct child *child, uint32_t index, struct error *error)
{
	const struct fork_order *order = &child->order;
	const bool numbered = order->numbered && *order->name;
	char name[NAME_SIZE];

	if (numbered && name_numbered(name, order->name, index, error) < 0)
		return -1;
	return member_join_begin(&vm->member, numbered ? name : order->name, order->timeout_ns,
	                         child->barrier >= 0, error);
}

static void give_answer(struct vcpu *vcpu, uint32_t index)
{
	if (!vcpu->fork_request.classic)
		cpu_set_saved_answer(&vcpu->cpu, (int32_t)index);
	vcpu->fork_request.count = 0;
}

int child_build(struct vm *vm, struct error *error)
{
	if (vm_create(vm, error) < 0)
		return -1;
	vm->timing.phase_end[PHASE_CREATE_VM] = now_ns();
	if (vm_load(vm, error) < 0)
		return -1;
	vm->timing.phase_end[PHASE_LOAD_STATE] = now_ns();
	/* KVM would log every page that it mapped, with no vCPU to stop when its ring is full. */
	if (!vm->dirty.has_rings)
		working_set_map(vm);
	return 0;
}

/* A pooled clone is built already. Its TSC has run on while it waited, and the date and timers are set anew.
 */
static int catch_up(struct vm *vm, struct error *error)
{
	vm->timing.phase_end[PHASE_CREATE_VM] = vm->timing.phase_end[PHASE_FORK];
	if (machine_load_clock(vm, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_reload_timer(&vm->vcpus[i], error) < 0)
			return -1;
	vm->timing.phase_end[PHASE_LOAD_STATE] = now_ns();
	return 0;
}

static int finish_joining(struct vm *vm, int pending, struct error *error)
{
	return member_join_finish(&vm->member, pending, error) < 0 ? -1 : vm_open(vm, ATTACH_CLONE, error);
}

/* The keeper makes the clone's files meanwhile. Returns the socket for its answer. */
static int prepare(struct vm *vm, const struct child *child, uint32_t index, struct error *error)
{
	int pending = begin_to_join(vm, child, index, error);

	if (pending < 0 || rewind_prepare(vm, child->order.resettable, error) < 0 ||
	    (child->timing.pooled ? catch_up : child_build)(vm, error) < 0)
		return -1;
	vm->timing.phase_end[PHASE_MAP_PAGES] = now_ns();
	if (vm_attach(vm, ATTACH_CLONE, error) < 0)
		return -1;
	vm->console.detached = child->order.detach;
	vm->timing.phase_end[PHASE_ATTACH] = now_ns();
	return pending;
}

static void start_with_siblings(struct vm *vm, struct child *child, int pending)
{
	struct error error;

	if ((!child->timing.pooled && vcpus_prime(vm, &error) < 0) || finish_joining(vm, pending, &error) < 0)
		child_give_up(vm, child->reports, child->built, &error);
	PERSIST(write(child->built, "", 1));
	fd_close(&child->built);
	if (!(poll_barrier(child, -1) & POLLIN))
		child_give_up(vm, child->reports, child->built, NULL);
	fd_close(&child->barrier);
	if (member_start_clock(&vm->member, &error) < 0)
		child_give_up(vm, child->reports, child->built, &error);
	vm->timing.phase_end[PHASE_RUN] = vcpus_start(vm);
}

/* The guest runs ahead of the keeper's answer. With no exit served, a refusal leaves no sign that it did. */
static void start_alone(struct vm *vm, const struct child *child, int pending)
{
	struct error error;

	vcpus_defer_exits(vm, true);
	vm->timing.phase_end[PHASE_RUN] = vcpus_start(vm);
	if (vcpus_check_start(vm, &error) < 0 || finish_joining(vm, pending, &error) < 0)
		child_give_up(vm, child->reports, child->built, &error);
	vcpus_defer_exits(vm, false);
}

static void report_start(struct vm *vm, const struct child *child, uint32_t index)
{
	struct clone_report report = {
		.index = index, .pid = getpid(), .timing = vm->timing, .network = vm->network
	};

	copy_text(report.name, vm->member.name);
	record_set_timing(vm->member.record, &vm->timing);
	/* If its source has been killed, nobody would hear of it. */
	if (PERSIST(write(child->reports, &report, sizeof(report))) < 0 && errno == EPIPE)
		child_give_up(vm, child->reports, -1, NULL);
	close(child->reports);
}

void child_launch(struct vm *vm, struct child *child, uint32_t index)
{
	struct error error;
	int pending;

	vm->timing = child->timing;
	vm->timing.phase_end[PHASE_FORK] = now_ns();
	if (child->asking_vcpu)
		give_answer(child->asking_vcpu, index);
	pending = prepare(vm, child, index, &error);
	if (pending < 0)
		child_give_up(vm, child->reports, child->built, &error);
	if (child->barrier < 0)
		start_alone(vm, child, pending);
	else
		start_with_siblings(vm, child, pending);
	report_start(vm, child, index);
	if (child->working_set_report >= 0)
		working_set_report_later(vm, child->working_set_report);
}

static void make_template(struct vm *vm, const struct child *child)
{
	struct error error;

	if (member_join_as_template(&vm->member, child->order.name, &error) < 0 ||
	    template_become(vm, child, &error) < 0)
		child_give_up(vm, child->reports, child->built, &error);
}

void child_start(struct vm *vm, struct child *child)
{
	uint32_t index;

	child_leave_source(
		vm, (int[]){ child->reports, child->built, child->barrier, child->working_set_report }, 4);
	index = multiply(vm, child);
	setpgid(0, 0);
	if (index != child->first)
		fd_close(&child->working_set_report);
	if (child->order.template)
		make_template(vm, child);
	else
		child_launch(vm, child, index);
}
