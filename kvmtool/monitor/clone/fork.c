#include "monitor/clone/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/clone/update.h"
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
	arena_free(job->clones);
	arena_free(job);
}

static void answer_and_free(struct monitor *monitor, struct fork_job *job)
{
	struct fork_outcome outcome = {
		.error = job->failed ? &job->error : NULL,
		.clones = job->clones,
		.count = job->child.order.count,
		.pause_ns = job->pause_ns,
	};

	diag(monitor->verbosity, DIAG_DEBUG, "%s: fork of %u: %s", monitor->member.name, outcome.count,
	     job->failed ? job->error.text : "done");
	job->answer(monitor, job->asker, &outcome);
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

	error_set(&error, CLONE_WAS_KILLED);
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

static void take_reports(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct fork_job *job = container_of(watch, struct fork_job, reports);

	if (read_reports(job) && job->started_count < job->child.order.count)
		return;
	if (job->started_count < job->child.order.count) {
		abandon_for_death(job);
		end_started_clones(job);
	}
	loop_remove(&monitor->process.loop, &job->reports);
	if (job->built.fd >= 0)
		loop_remove(&monitor->process.loop, &job->built);
	fd_close(&job->barrier);
	TAILQ_REMOVE(&monitor->process.forks.underway, job, link);
	answer_and_free(monitor, job);
}

static void count_built(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct fork_job *job = container_of(watch, struct fork_job, built);
	char marks[256];
	ssize_t size;

	while ((size = read(watch->fd, marks, sizeof(marks))) > 0)
		job->built_count += size;
	if (size < 0)
		return;
	loop_remove(&monitor->process.loop, watch);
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
static int prepare(struct monitor *monitor, struct fork_job *job)
{
	const struct fork_order *order = &job->child.order;
	struct child *child = &job->child;

	if (order->count > 1 &&
	    (member_check_room(&monitor->member, order->name, order->count, &job->error) < 0 ||
	     open_pipe(&job->built.fd, &child->built, READ_END, &job->error) < 0 ||
	     open_pipe(&job->barrier, &child->barrier, WRITE_END, &job->error) < 0))
		return -1;
	job->clones = arena_alloc(&monitor->process.heap, order->count * sizeof(*job->clones));
	if (!job->clones)
		return fail_errno(&job->error, "cannot keep track of the clones");
	return open_pipe(&job->reports.fd, &child->reports, READ_END, &job->error);
}

static int check_not_ended(const struct monitor *monitor, struct error *error)
{
	return monitor->process.ending.at
	               ? fail(error, "'%s' has ended; fork a live VM", monitor->member.name)
	               : 0;
}

static pid_t copy_process(struct error *error)
{
	pid_t pid = fork();

	return pid < 0 ? fail_errno(error, "cannot fork the monitor") : pid;
}

static void ask_for_working_set(struct monitor *monitor, struct child *child)
{
	if (fork_order_is_plain(&child->order))
		child->working_set_report = working_set_request_report(monitor);
}

/*
 * Returns 0 in the child, and 1 without forking if the VM's pool takes the order. `child` is NULL for a
 * frozen copy. In the source the vCPUs are let go as early as can be.
 */
static pid_t copy_running_vm(struct monitor *monitor, struct child *child, int64_t *pause_ns,
                             struct error *error)
{
	struct timing unused, *timing = child ? &child->timing : &unused;
	/* A follower drops its devices' state, so they need not be frozen for it. */
	const bool shares_devices = !(monitor->process.threads.holds & HOLD_FOLLOWING);
	const int64_t stopped = now_ns();
	pid_t pid = -1;

	survey_before_fork(monitor);
	if (child && !monitor->process.live_pool.has_follower)
		ask_for_working_set(monitor, child);
	vcpus_hold(monitor, HOLD_FORKING);
	vcpus_await_parked(monitor);
	timing->phase_end[PHASE_PARK] = now_ns();
	if (check_not_ended(monitor, error) == 0 &&
	    (!shares_devices || virtio_quiesce_all(&monitor->machine, error) == 0) &&
	    vm_save(&monitor->vm, error) == 0) {
		timing->phase_end[PHASE_SAVE] = now_ns();
		pid = child && live_pool_take_order(monitor, child) ? 1 : copy_process(error);
		if (pid == 0)
			return 0;
	}
	vcpus_release(monitor, HOLD_FORKING);
	pthread_mutex_unlock(&monitor->process.lock);
	*pause_ns = now_ns() - stopped;
	pthread_mutex_lock(&monitor->process.lock);
	return pid;
}

/* The same for a template. */
static pid_t copy_template(struct monitor *monitor, struct fork_job *job)
{
	struct child *child = &job->child;

	if (check_not_ended(monitor, &job->error) < 0)
		return -1;
	child->timing.phase_end[PHASE_PARK] = child->timing.phase_end[PHASE_SAVE] = now_ns();
	if (fork_order_is_plain(&child->order))
		pool_hand_over(monitor, &(struct update){ 0 }, child);
	if (child->first > child->order.count)
		return 1;
	if (!monitor->process.pool.size)
		ask_for_working_set(monitor, child);
	return copy_process(&job->error);
}

pid_t fork_frozen(struct monitor *monitor, int keep, int64_t *pause_ns, struct error *error)
{
	pid_t pid;

	*pause_ns = 0;
	pid = monitor_is_template(monitor) ? copy_process(error)
	                                   : copy_running_vm(monitor, NULL, pause_ns, error);
	if (pid == 0)
		monitor_leave_source(monitor, &keep, 1);
	return pid;
}

static void start_job(struct monitor *monitor, struct fork_job *job)
{
	struct child *child = &job->child;
	pid_t pid = -1;

	child->source_deadline = monitor->member.deadline;
	if (prepare(monitor, job) == 0)
		pid = monitor_is_template(monitor)
		              ? copy_template(monitor, job)
		              : copy_running_vm(monitor, child, &job->pause_ns, &job->error);
	if (pid == 0) {
		struct child own = *child; /* the job is about to be freed, with all else of the source's */

		child_start(monitor, &own);
		return;
	}
	child_close_pipes(child);
	if (pid < 0)
		abandon(job, &job->error);
	/* Clones that a pool has handed over will report, and must be read even after a failure. */
	if (pid < 0 && child->first == 1) {
		fd_close(&job->reports.fd);
		fd_close(&job->built.fd);
		answer_and_free(monitor, job);
		return;
	}
	loop_add(&monitor->process.loop, &job->reports, job->reports.fd, take_reports, monitor);
	if (job->built.fd >= 0)
		loop_add(&monitor->process.loop, &job->built, job->built.fd, count_built, monitor);
	TAILQ_INSERT_TAIL(&monitor->process.forks.underway, job, link);
}

static struct fork_job *new_job(struct monitor *monitor, const struct fork_order *order, fork_answer *answer,
                                void *asker, struct error *error)
{
	struct fork_job *job = arena_alloc(&monitor->process.heap, sizeof(*job));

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

int fork_queue_add(struct monitor *monitor, const struct fork_order *order, fork_answer *answer, void *asker,
                   struct error *error)
{
	struct fork_job *job = new_job(monitor, order, answer, asker, error);

	if (!job)
		return -1;
	TAILQ_INSERT_TAIL(&monitor->process.forks.waiting, job, link);
	return 0;
}

static struct vcpu *next_asking_vcpu(const struct monitor *monitor)
{
	for (unsigned int i = 0; i < monitor->vm.vcpu_count; i++)
		if (monitor->fork_requests[i].count)
			return &monitor->vm.vcpus[i];
	return NULL;
}

static void hold_for_guest(struct monitor *monitor)
{
	vcpus_hold(monitor, HOLD_GUEST_FORK);
	loop_wake(&monitor->process.loop);
}

void fork_queue_add_guest(struct monitor *monitor, struct vcpu *vcpu, uint32_t count, bool classic)
{
	monitor->fork_requests[vcpu->index] = (struct guest_fork){ count, classic, now_ns() };
	hold_for_guest(monitor);
}

void fork_queue_review_guest(struct monitor *monitor)
{
	if (next_asking_vcpu(monitor))
		hold_for_guest(monitor);
	else if (monitor->process.threads.holds & HOLD_GUEST_FORK)
		vcpus_release(monitor, HOLD_GUEST_FORK);
}

static void answer_guest(struct monitor *monitor, void *asker, const struct fork_outcome *outcome)
{
	struct vcpu *vcpu = asker;
	struct error error;

	vcpus_await_parked(monitor);
	if (outcome->error) {
		console_notice(monitor, "Fork failed: %s", outcome->error->text);
		if (!monitor->fork_requests[vcpu->index].classic &&
		    arch_set_answer(vcpu, outcome->error->code == EDQUOT ? -EDQUOT : -EIO, &error) < 0)
			monitor_end(monitor, EXIT_VCPU_FAILURE, "%s", error.text);
	}
	monitor->fork_requests[vcpu->index].count = 0;
	monitor->process.forks.serving_guest = false;
	if (!next_asking_vcpu(monitor))
		vcpus_release(monitor, HOLD_GUEST_FORK);
}

static void start_guest_job(struct monitor *monitor, struct vcpu *vcpu)
{
	const struct guest_fork *request = &monitor->fork_requests[vcpu->index];
	struct fork_order order = { .count = request->count,
		                    .detach = request->classic,
		                    .requested = request->requested };
	struct error error;
	struct fork_job *job = new_job(monitor, &order, answer_guest, vcpu, &error);

	if (!job) {
		answer_guest(monitor, vcpu, &(struct fork_outcome){ .error = &error });
		return;
	}
	job->child.asking_vcpu = vcpu;
	monitor->process.forks.serving_guest = true;
	start_job(monitor, job);
}

/* A clone made while the guest awaits an answer would never get it, so other forks wait too. */
void fork_queue_serve(struct monitor *monitor)
{
	while (!monitor->process.forks.serving_guest) {
		struct fork_job *job = TAILQ_FIRST(&monitor->process.forks.waiting);
		struct vcpu *vcpu = next_asking_vcpu(monitor);

		if (vcpu && !(monitor->process.threads.holds &
		              (HOLD_PAUSED | HOLD_FROZEN | HOLD_ENDED | HOLD_MIGRATING))) {
			start_guest_job(monitor, vcpu);
		} else if (job) {
			TAILQ_REMOVE(&monitor->process.forks.waiting, job, link);
			start_job(monitor, job);
		} else {
			return;
		}
	}
}

bool fork_queue_is_busy(const struct monitor *monitor)
{
	return !TAILQ_EMPTY(&monitor->process.forks.underway);
}

void fork_queue_init(struct fork_queue *queue)
{
	TAILQ_INIT(&queue->waiting);
	TAILQ_INIT(&queue->underway);
}
