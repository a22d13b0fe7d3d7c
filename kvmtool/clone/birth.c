#include "clone/birth.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "vm/vm.h"

static_assert(sizeof(struct clone_report) <= PIPE_BUF, "reports from several clones would be mixed");

static noreturn void report_failure(const struct birth *birth, const struct error *error)
{
	struct clone_report report = { .failed = true, .error = *error };

	(void)!write(birth->reports, &report, sizeof(report));
	_exit(EXIT_FATAL);
}

/* Returns what the gate shows: POLLIN once it is open, POLLHUP alone if the fork is off, or 0. */
static int look_at_gate(const struct birth *birth, int timeout_ms)
{
	struct pollfd gate = { birth->gate, POLLIN, 0 };

	return TEMP_FAILURE_RETRY(poll(&gate, 1, timeout_ms)) < 0 ? POLLHUP : gate.revents;
}

/* The source is running again by now. This frozen copy of it makes the clones, and returns in each. */
static uint32_t multiply(const struct birth *birth)
{
	struct error error;

	for (uint32_t index = 1; index <= birth->order.count && !look_at_gate(birth, 0); index++) {
		pid_t child = fork();

		if (child == 0)
			return index;
		if (child < 0) {
			error_set_errno(&error, "cannot fork clone %u", index);
			report_failure(birth, &error);
		}
	}
	_exit(0);
}

static int begin_to_join(struct vm *vm, const struct fork_order *order, uint32_t index, struct error *error)
{
	char name[NAME_SIZE];

	if (!order->numbered || !*order->name)
		return member_join_begin(&vm->member, order->name, error);
	if (name_numbered(name, order->name, index, error) < 0)
		return -1;
	return member_join_begin(&vm->member, name, error);
}

static void give_answer(struct vcpu *vcpu, uint32_t index)
{
	if (!vcpu->fork_request.classic)
		cpu_set_saved_answer(&vcpu->cpu, (int32_t)index);
	vcpu->fork_request.count = 0;
}

/* The keeper makes the clone's files while KVM is being set up. */
static int build(struct vm *vm, const struct birth *birth, uint32_t index, struct error *error)
{
	int64_t *phase_end = vm->timing.phase_end;
	int pending = begin_to_join(vm, &birth->order, index, error);

	if (pending < 0)
		return -1;
	if (vm_create(vm, error) < 0)
		goto unjoined;
	phase_end[PHASE_CREATE_VM] = now_ns();
	if (vm_load(vm, error) < 0)
		goto unjoined;
	phase_end[PHASE_LOAD_STATE] = now_ns();
	if (member_join_finish(&vm->member, pending, error) < 0 || vm_attach(vm, ATTACH_CLONE, error) < 0)
		return -1;
	vm->console.detached = birth->order.detach;
	phase_end[PHASE_REGISTER] = now_ns();
	return 0;

unjoined:
	close(pending);
	return -1;
}

/* Closing descriptors comes first, since their lack may be what went wrong. */
static void withdraw(struct vm *vm, const struct birth *birth)
{
	fd_close_others((int[]){ vm->member.line, birth->reports, birth->built }, 3);
	member_withdraw(&vm->member);
}

static bool pass_gate(struct birth *birth)
{
	bool open;

	if (birth->gate < 0)
		return true;
	(void)!write(birth->built, "", 1);
	fd_close(&birth->built);
	open = look_at_gate(birth, -1) & POLLIN;
	fd_close(&birth->gate);
	return open;
}

static void start_and_report(struct vm *vm, const struct birth *birth, uint32_t index)
{
	struct clone_report report = { .index = index, .pid = getpid() };

	vm->timing.phase_end[PHASE_RUN] = vcpus_start(vm);
	report.timing = vm->timing;
	copy_text(report.name, vm->member.name);
	record_set_timing(vm->member.record, &vm->timing);
	(void)!write(birth->reports, &report, sizeof(report));
	close(birth->reports);
}

void birth_give(struct vm *vm, struct birth *birth)
{
	struct error error;
	uint32_t index = 1;

	/* Whatever else is open is the source's: using it would reach the source, and holding it keep it
	 * alive. */
	fd_close_others((int[]){ vm->kvm, vm->member.line, birth->reports, birth->built, birth->gate }, 5);
	vm_forget(vm);
	if (birth->order.count > 1)
		index = multiply(birth);
	setpgid(0, 0);
	vm->timing = birth->timing;
	vm->timing.phase_end[PHASE_FORK] = now_ns();
	if (birth->asking_vcpu)
		give_answer(birth->asking_vcpu, index);
	if (build(vm, birth, index, &error) < 0) {
		withdraw(vm, birth);
		report_failure(birth, &error);
	}
	if (!pass_gate(birth)) {
		withdraw(vm, birth);
		_exit(EXIT_FATAL);
	}
	start_and_report(vm, birth, index);
}
