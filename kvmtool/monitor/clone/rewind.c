#include "monitor/clone/rewind.h"

#include <errno.h>
#include <stdlib.h>

#include "base/util.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"

struct rewind_job {
	STAILQ_ENTRY(rewind_job) link;
	enum rewind_step step;
	struct connection *connection;
	int64_t stopped, released; /* 0 until then */
	size_t pages;
	bool failed;
	struct error error;
};

int rewind_prepare(struct monitor *monitor, enum resettable resettable, struct error *error)
{
	monitor->process.rewinds.resettable = resettable;
	STAILQ_INIT(&monitor->process.rewinds.waiting);
	return resettable == RESETTABLE_NEVER ? 0 : checkpoint_create(monitor, error);
}

static int add_job(struct monitor *monitor, enum rewind_step step, struct connection *connection,
                   json_t *request, struct error *error)
{
	struct rewind_job *job;

	if (json_object_size(request) != 1)
		return fail(error, "a checkpoint or reset request takes no key but op");
	if (monitor->process.rewinds.resettable == RESETTABLE_NEVER)
		return fail(error, "'%s' is not resettable; make a clone that is with lkvm fork --resettable",
		            monitor->member.name);
	job = arena_alloc(&monitor->process.heap, sizeof(*job));
	if (!job)
		return fail_errno(error, "cannot queue the request");
	*job = (struct rewind_job){ .step = step, .connection = connection };
	STAILQ_INSERT_TAIL(&monitor->process.rewinds.waiting, job, link);
	return 0;
}

int rewind_serve_checkpoint(struct monitor *monitor, struct connection *connection, json_t *request,
                            struct error *error)
{
	return add_job(monitor, STEP_CHECKPOINT, connection, request, error);
}

int rewind_serve_reset(struct monitor *monitor, struct connection *connection, json_t *request,
                       struct error *error)
{
	return add_job(monitor, STEP_REWIND, connection, request, error);
}

int32_t rewind_ask_as_guest(struct monitor *monitor, struct vcpu *vcpu, enum rewind_step step)
{
	struct rewind_queue *queue = &monitor->process.rewinds;

	if (queue->resettable != RESETTABLE_BY_ALL)
		return -ENOTRECOVERABLE;
	if (!queue->asking_vcpu) {
		queue->asking_vcpu = vcpu;
		queue->guest_step = step;
		vcpus_hold(monitor, HOLD_GUEST_REWIND);
	}
	return -EAGAIN;
}

static void finish_guest_request(struct monitor *monitor)
{
	if (monitor->process.rewinds.asking_vcpu)
		vcpus_release(monitor, HOLD_GUEST_REWIND);
	monitor->process.rewinds.asking_vcpu = NULL;
}

static int take_step(struct monitor *monitor, enum rewind_step step, struct vcpu *asking_vcpu, size_t *pages,
                     struct error *error)
{
	if (monitor->process.ending.at)
		return fail(error, "'%s' has ended: %s", monitor->member.name,
		            monitor->process.ending.reason);
	return step == STEP_CHECKPOINT ? checkpoint_advance(monitor, asking_vcpu, pages, error)
	                               : checkpoint_rewind(monitor, pages, error);
}

static void serve_guest(struct monitor *monitor)
{
	struct vcpu *vcpu = monitor->process.rewinds.asking_vcpu;
	enum rewind_step step = monitor->process.rewinds.guest_step;
	struct error error;
	size_t pages;
	bool failed = take_step(monitor, step, vcpu, &pages, &error) < 0;

	if (failed)
		console_notice(monitor, "%s failed: %s", step == STEP_REWIND ? "Rewind" : "Checkpoint",
		               error.text);
	if ((failed || step == STEP_CHECKPOINT) && arch_set_answer(vcpu, failed ? -EIO : 0, &error) < 0)
		monitor_end(monitor, EXIT_VCPU_FAILURE, "%s", error.text);
	finish_guest_request(monitor);
}

static void serve_operator(struct monitor *monitor, struct rewind_job *job)
{
	job->failed = take_step(monitor, job->step, NULL, &job->pages, &job->error) < 0;
	/* The reset has discarded the state in which the guest made any request of its own. */
	if (!job->failed && job->step == STEP_REWIND)
		finish_guest_request(monitor);
	vcpus_release(monitor, HOLD_REWINDING);
	job->released = now_ns();
}

/* The answer to a guest's fork must reach the state that asked, and a migration's last state must stay. */
static void serve_if_parked(struct monitor *monitor)
{
	struct rewind_job *job = STAILQ_FIRST(&monitor->process.rewinds.waiting);

	if (monitor->process.threads.running || monitor->process.forks.serving_guest ||
	    monitor->process.threads.holds & HOLD_MIGRATING)
		return;
	if (job && job->stopped && !job->released)
		serve_operator(monitor, job);
	if (monitor->process.rewinds.asking_vcpu &&
	    !(monitor->process.threads.holds & (HOLD_PAUSED | HOLD_ENDED)))
		serve_guest(monitor);
}

/* Under any other hold the event loop may be in the middle of something. */
void rewind_note_parked(struct monitor *monitor)
{
	const unsigned int ours = HOLD_REWINDING | HOLD_GUEST_REWIND;

	if (!(monitor->process.threads.holds & ours))
		return;
	if (!(monitor->process.threads.holds & ~ours))
		serve_if_parked(monitor);
	loop_wake(&monitor->process.loop);
}

static json_t *describe(const struct rewind_job *job)
{
	if (job->failed)
		return reply_describe_error(&job->error);
	return json_pack("{sIsI}", "pages", (json_int_t)job->pages, "pause_us",
	                 (json_int_t)(job->released - job->stopped) / 1000);
}

void rewind_serve(struct monitor *monitor)
{
	for (;;) {
		struct rewind_job *job = STAILQ_FIRST(&monitor->process.rewinds.waiting);

		if (job && !job->stopped) {
			job->stopped = now_ns();
			vcpus_hold(monitor, HOLD_REWINDING);
		}
		serve_if_parked(monitor);
		if (!job || !job->released)
			return;
		STAILQ_REMOVE_HEAD(&monitor->process.rewinds.waiting, link);
		reply_json(monitor, job->connection, describe(job));
		arena_free(job);
	}
}
