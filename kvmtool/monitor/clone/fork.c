#include "monitor/clone/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/clone/child.h"
#include "monitor/monitor.h"

enum { READ_END, WRITE_END };

struct fork_job {
	TAILQ_ENTRY(fork_job) link;
	struct child child;
	fork_answer *answer;
	void *asker;

	/* The source's ends of the pipes in struct child */
	struct watch reports, built;
	int barrier;

	uint32_t built_count, started_count;
	int64_t pause_ns;
	bool failed;
	struct error error;
	struct clone_report *clones;
};

static void free_job(struct fork_job *job)
{
	free(job->clones);
	free(job);
}

static void answer_and_free(struct vm *vm, struct fork_job *job)
{
	struct fork_outcome outcome = {
		.error = job->failed ? &job->error : NULL,
		.clones = job->clones,
		.count = job->child.order.count,
		.pause_ns = job->pause_ns,
	};

	diag(vm->verbosity, DIAG_DEBUG, "%s: fork of %u: %s", vm->member.name, outcome.count,
	     job->failed ? job->error.text : "done");
	job->answer(vm, job->asker, &outcome);
	free_job(job);
}

/* Closing the barrier unopened tells the clones to withdraw. The first cause is the one to report. */
static void abandon(struct fork_job *job, const struct error *error)
{
	if (!job->failed)
		job->error = *error;
	job->failed = true;
	fd_close(&job->barrier);
}

static void abandon_for_death(struct fork_job *job)
{
	struct error error;

	error_set(
		&error,
		"a clone was killed while it was being built; see that the host has memory to spare, and that any --clone-memory and --timeout leave it room");
	abandon(job, &error);
}

/* Returns false at the end of the pipe, when each clone has either started or gone. */
static bool read_reports(struct fork_job *job)
{
	struct clone_report report;
	ssize_t size;

	while ((size = read(job->reports.fd, &report, sizeof(report))) == sizeof(report)) {
		terminate_text(report.name);
		terminate_text(report.error.text);
		if (report.failed)
			abandon(job, &report.error);
		else if (report.index - 1 < job->child.order.count)
			job->clones[report.index - 1] = report;
		job->started_count += !report.failed;
	}
	return size != 0;
}

/* A clone that is killed at the barrier is missed only once the others have passed it. */
static void end_started_clones(const struct fork_job *job)
{
	for (uint32_t i = 0; i < job->child.order.count; i++)
		if (job->clones[i].pid > 0)
			kill(job->clones[i].pid, SIGTERM);
}

static void take_reports(struct vm *vm, struct watch *watch)
{
	struct fork_job *job = container_of(watch, struct fork_job, reports);

	if (read_reports(job) && job->started_count < job->child.order.count)
		return;
	if (job->started_count < job->child.order.count) {
		abandon_for_death(job);
		end_started_clones(job);
	}
	loop_remove(&vm->loop, &job->reports);
	if (job->built.fd >= 0)
		loop_remove(&vm->loop, &job->built);
	fd_close(&job->barrier);
	TAILQ_REMOVE(&vm->forks.underway, job, link);
	answer_and_free(vm, job);
}

static void count_built(struct vm *vm, struct watch *watch)
{
	struct fork_job *job = container_of(watch, struct fork_job, built);
	char marks[256];
	ssize_t size;

	while ((size = read(watch->fd, marks, sizeof(marks))) > 0)
		job->built_count += size;
	if (size < 0)
		return;
	loop_remove(&vm->loop, watch);
	/* A clone that failed has said why before it let go of this pipe. */
	read_reports(job);
	if (job->failed || job->built_count != job->child.order.count ||
	    PERSIST(write(job->barrier, "", 1)) != 1)
		abandon_for_death(job);
}

static int open_pipe(int *source_end, int *clone_end, int source_side, struct error *error)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot make a pipe to the clone");
	*source_end = ends[source_side];
	*clone_end = ends[!source_side];
	fcntl(*source_end, F_SETFL, O_NONBLOCK);
	return 0;
}

/* A lone clone learns of a taken name or the limit as it joins, which spares it this round trip. */
static int prepare(struct vm *vm, struct fork_job *job)
{
	const struct fork_order *order = &job->child.order;
	struct child *child = &job->child;

	if (order->count > 1 && (member_check_room(&vm->member, order->name, order->count, &job->error) < 0 ||
	                         open_pipe(&job->built.fd, &child->built, READ_END, &job->error) < 0 ||
	                         open_pipe(&job->barrier, &child->barrier, WRITE_END, &job->error) < 0))
		return -1;
	job->clones = calloc(order->count, sizeof(*job->clones));
	if (!job->clones)
		return fail_errno(&job->error, "cannot keep track of the clones");
	return open_pipe(&job->reports.fd, &child->reports, READ_END, &job->error);
}

static int check_not_ended(const struct vm *vm, struct error *error)
{
	return vm->ending.at ? fail(error, "'%s' has ended; fork a live VM", vm->member.name) : 0;
}

static pid_t copy_process(struct error *error)
{
	pid_t pid = fork();

	return pid < 0 ? fail_errno(error, "cannot fork the monitor") : pid;
}

/* Returns 0 in the child. In the source the vCPUs are let go as early as can be. */
static pid_t copy_running_vm(struct vm *vm, struct timing *timing, int64_t *pause_ns, struct error *error)
{
	int64_t stopped = now_ns();
	pid_t pid = -1;

	vcpus_hold(vm, HOLD_FORKING);
	vcpus_await_parked(vm);
	timing->phase_end[PHASE_PARK] = now_ns();
	if (check_not_ended(vm, error) == 0 && virtio_quiesce_all(vm, error) == 0 &&
	    vm_save(vm, error) == 0) {
		timing->phase_end[PHASE_SAVE] = now_ns();
		pid = copy_process(error);
		if (pid == 0)
			return 0;
	}
	vcpus_release(vm, HOLD_FORKING);
	pthread_mutex_unlock(&vm->lock);
	*pause_ns = now_ns() - stopped;
	pthread_mutex_lock(&vm->lock);
	return pid;
}

/* The same for a template, whose pool may spare it the fork. */
static pid_t copy_template(struct vm *vm, struct fork_job *job)
{
	struct child *child = &job->child;

	if (check_not_ended(vm, &job->error) < 0)
		return -1;
	child->timing.phase_end[PHASE_PARK] = child->timing.phase_end[PHASE_SAVE] = now_ns();
	if (child->order.template)
		return copy_process(&job->error);
	/* A pooled clone's VM is built already, with no log of dirty pages. */
	if (child->order.resettable == RESETTABLE_NEVER)
		pool_hand_over(vm, child);
	if (child->first > child->order.count)
		return 1;
	if (!vm->template.status.pool_size && child->order.resettable == RESETTABLE_NEVER)
		child->working_set_report = template_request_report(vm);
	return copy_process(&job->error);
}

pid_t fork_frozen(struct vm *vm, int keep, int64_t *pause_ns, struct error *error)
{
	pid_t pid;

	*pause_ns = 0;
	pid = vm_is_template(vm) ? copy_process(error)
	                         : copy_running_vm(vm, &(struct timing){ 0 }, pause_ns, error);
	if (pid == 0)
		child_leave_source(vm, &keep, 1);
	return pid;
}

static void start_job(struct vm *vm, struct fork_job *job)
{
	struct child *child = &job->child;
	pid_t pid = -1;

	if (prepare(vm, job) == 0)
		pid = vm_is_template(vm) ? copy_template(vm, job)
		                         : copy_running_vm(vm, &child->timing, &job->pause_ns, &job->error);
	if (pid == 0) {
		struct child own = *child;

		free_job(job);
		child_start(vm, &own);
		return;
	}
	fd_close(&child->reports);
	fd_close(&child->built);
	fd_close(&child->barrier);
	fd_close(&child->working_set_report);
	if (pid < 0)
		abandon(job, &job->error);
	/* Clones that a pool has handed over by now must be heard out, even after a failure. */
	if (pid < 0 && child->first == 1) {
		fd_close(&job->reports.fd);
		fd_close(&job->built.fd);
		answer_and_free(vm, job);
		return;
	}
	loop_add(&vm->loop, &job->reports, job->reports.fd, take_reports);
	if (job->built.fd >= 0)
		loop_add(&vm->loop, &job->built, job->built.fd, count_built);
	TAILQ_INSERT_TAIL(&vm->forks.underway, job, link);
}

static struct fork_job *new_job(const struct fork_order *order, fork_answer *answer, void *asker,
                                struct error *error)
{
	struct fork_job *job = malloc(sizeof(*job));

	if (!job) {
		error_set_errno(error, "cannot queue the fork");
		return NULL;
	}
	*job = (struct fork_job){
		.child = { .order = *order,
		           .first = 1,
		           .working_set_report = -1,
		           .timing.requested = order->requested,
		           .reports = -1,
		           .built = -1,
		           .barrier = -1 },
		.answer = answer,
		.asker = asker,
		.reports.fd = -1,
		.built.fd = -1,
		.barrier = -1,
	};
	return job;
}

int fork_queue_add(struct vm *vm, const struct fork_order *order, fork_answer *answer, void *asker,
                   struct error *error)
{
	struct fork_job *job = new_job(order, answer, asker, error);

	if (!job)
		return -1;
	TAILQ_INSERT_TAIL(&vm->forks.waiting, job, link);
	return 0;
}

static struct vcpu *next_asking_vcpu(const struct vm *vm)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (vm->vcpus[i].fork_request.count)
			return &vm->vcpus[i];
	return NULL;
}

static void hold_for_guest(struct vm *vm)
{
	vcpus_hold(vm, HOLD_GUEST_FORK);
	loop_wake(&vm->loop);
}

void fork_queue_add_guest(struct vcpu *vcpu, uint32_t count, bool classic)
{
	vcpu->fork_request = (struct guest_fork){ count, classic, now_ns() };
	hold_for_guest(vcpu->vm);
}

void fork_queue_review_guest(struct vm *vm)
{
	if (next_asking_vcpu(vm))
		hold_for_guest(vm);
	else if (vm->control.holds & HOLD_GUEST_FORK)
		vcpus_release(vm, HOLD_GUEST_FORK);
}

static void answer_guest(struct vm *vm, void *asker, const struct fork_outcome *outcome)
{
	struct vcpu *vcpu = asker;
	struct error error;

	vcpus_await_parked(vm);
	if (outcome->error) {
		console_notice(vm, "Fork failed: %s", outcome->error->text);
		if (!vcpu->fork_request.classic &&
		    cpu_set_answer(vcpu, outcome->error->code == EDQUOT ? -EDQUOT : -EIO, &error) < 0)
			vm_end(vm, EXIT_VCPU_FAILURE, "%s", error.text);
	}
	vcpu->fork_request.count = 0;
	vm->forks.serving_guest = false;
	if (!next_asking_vcpu(vm))
		vcpus_release(vm, HOLD_GUEST_FORK);
}

static void start_guest_job(struct vm *vm, struct vcpu *vcpu)
{
	const struct guest_fork *request = &vcpu->fork_request;
	struct fork_order order = { .count = request->count,
		                    .detach = request->classic,
		                    .requested = request->requested };
	struct error error;
	struct fork_job *job = new_job(&order, answer_guest, vcpu, &error);

	if (!job) {
		answer_guest(vm, vcpu, &(struct fork_outcome){ .error = &error });
		return;
	}
	job->child.asking_vcpu = vcpu;
	vm->forks.serving_guest = true;
	start_job(vm, job);
}

/* A clone made while the guest awaits an answer would never get it, so other forks wait too. */
void fork_queue_serve(struct vm *vm)
{
	while (!vm->forks.serving_guest) {
		struct fork_job *job = TAILQ_FIRST(&vm->forks.waiting);
		struct vcpu *vcpu = next_asking_vcpu(vm);

		if (vcpu &&
		    !(vm->control.holds & (HOLD_PAUSED | HOLD_FROZEN | HOLD_ENDED | HOLD_MIGRATING))) {
			start_guest_job(vm, vcpu);
		} else if (job) {
			TAILQ_REMOVE(&vm->forks.waiting, job, link);
			start_job(vm, job);
		} else {
			return;
		}
	}
}

bool fork_queue_is_busy(const struct vm *vm)
{
	return !TAILQ_EMPTY(&vm->forks.underway);
}

void fork_queue_attach(struct vm *vm)
{
	TAILQ_INIT(&vm->forks.waiting);
	TAILQ_INIT(&vm->forks.underway);
	vm->forks.serving_guest = false;
	if (next_asking_vcpu(vm))
		hold_for_guest(vm);
}

void fork_queue_forget(struct vm *vm)
{
	TAILQ_CONCAT(&vm->forks.waiting, &vm->forks.underway, link);
	for (struct fork_job *job = TAILQ_FIRST(&vm->forks.waiting), *next; job; job = next) {
		next = TAILQ_NEXT(job, link);
		free_job(job);
	}
}
