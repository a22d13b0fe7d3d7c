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

int rewind_prepare(struct vm *vm, enum resettable resettable, struct error *error)
{
	vm->rewinds.resettable = resettable;
	STAILQ_INIT(&vm->rewinds.waiting);
	return resettable == RESETTABLE_NEVER ? 0 : checkpoint_create(vm, error);
}

void rewind_forget(struct vm *vm)
{
	for (struct rewind_job *job = STAILQ_FIRST(&vm->rewinds.waiting), *next; job; job = next) {
		next = STAILQ_NEXT(job, link);
		free(job);
	}
	vm->rewinds = (struct rewind_queue){ 0 };
	checkpoint_forget(vm);
}

static int add_job(struct vm *vm, enum rewind_step step, struct connection *connection, json_t *request,
                   struct error *error)
{
	struct rewind_job *job;

	if (json_object_size(request) != 1)
		return fail(error, "a checkpoint or reset request takes no key but op");
	if (vm->rewinds.resettable == RESETTABLE_NEVER)
		return fail(error, "'%s' is not resettable; make a clone that is with lkvm fork --resettable",
		            vm->member.name);
	job = malloc(sizeof(*job));
	if (!job)
		return fail_errno(error, "cannot queue the request");
	*job = (struct rewind_job){ .step = step, .connection = connection };
	STAILQ_INSERT_TAIL(&vm->rewinds.waiting, job, link);
	return 0;
}

int rewind_serve_checkpoint(struct vm *vm, struct connection *connection, json_t *request,
                            struct error *error)
{
	return add_job(vm, STEP_CHECKPOINT, connection, request, error);
}

int rewind_serve_reset(struct vm *vm, struct connection *connection, json_t *request, struct error *error)
{
	return add_job(vm, STEP_REWIND, connection, request, error);
}

int32_t rewind_ask_as_guest(struct vcpu *vcpu, enum rewind_step step)
{
	struct vm *vm = vcpu->vm;
	struct rewind_queue *queue = &vm->rewinds;

	if (queue->resettable != RESETTABLE_BY_ALL)
		return -ENOTRECOVERABLE;
	if (!queue->asking_vcpu) {
		queue->asking_vcpu = vcpu;
		queue->guest_step = step;
		vcpus_hold(vm, HOLD_GUEST_REWIND);
	}
	return -EAGAIN;
}

static void dismiss_guest(struct vm *vm)
{
	if (vm->rewinds.asking_vcpu)
		vcpus_release(vm, HOLD_GUEST_REWIND);
	vm->rewinds.asking_vcpu = NULL;
}

static int take_step(struct vm *vm, enum rewind_step step, struct vcpu *asking_vcpu, size_t *pages,
                     struct error *error)
{
	if (vm->ending.at)
		return fail(error, "'%s' has ended: %s", vm->member.name, vm->ending.reason);
	return step == STEP_CHECKPOINT ? checkpoint_advance(vm, asking_vcpu, pages, error)
	                               : checkpoint_rewind(vm, pages, error);
}

static void serve_guest(struct vm *vm)
{
	struct vcpu *vcpu = vm->rewinds.asking_vcpu;
	enum rewind_step step = vm->rewinds.guest_step;
	struct error error;
	size_t pages;
	bool failed = take_step(vm, step, vcpu, &pages, &error) < 0;

	if (failed)
		console_notice(vm, "%s failed: %s", step == STEP_REWIND ? "Rewind" : "Checkpoint",
		               error.text);
	if ((failed || step == STEP_CHECKPOINT) && cpu_set_answer(vcpu, failed ? -EIO : 0, &error) < 0)
		vm_end(vm, EXIT_VCPU_FAILURE, "%s", error.text);
	dismiss_guest(vm);
}

static void serve_operator(struct vm *vm, struct rewind_job *job)
{
	job->failed = take_step(vm, job->step, NULL, &job->pages, &job->error) < 0;
	/* A request of the guest's went with the state that made it. */
	if (!job->failed && job->step == STEP_REWIND)
		dismiss_guest(vm);
	vcpus_release(vm, HOLD_REWINDING);
	job->released = now_ns();
}

/* The answer to a guest's fork must reach the state that asked, and a migration's last state must stay. */
static void serve_if_parked(struct vm *vm)
{
	struct rewind_job *job = STAILQ_FIRST(&vm->rewinds.waiting);

	if (vm->control.running || vm->forks.serving_guest || vm->control.holds & HOLD_MIGRATING)
		return;
	if (job && job->stopped && !job->released)
		serve_operator(vm, job);
	if (vm->rewinds.asking_vcpu && !(vm->control.holds & (HOLD_PAUSED | HOLD_ENDED)))
		serve_guest(vm);
}

/* Under any other hold the event loop may be in the middle of something. */
void rewind_note_parked(struct vm *vm)
{
	const unsigned int ours = HOLD_REWINDING | HOLD_GUEST_REWIND;

	if (!(vm->control.holds & ours))
		return;
	if (!(vm->control.holds & ~ours))
		serve_if_parked(vm);
	loop_wake(&vm->loop);
}

static json_t *describe(const struct rewind_job *job)
{
	if (job->failed)
		return reply_describe_error(&job->error);
	return json_pack("{sIsI}", "pages", (json_int_t)job->pages, "pause_us",
	                 (json_int_t)(job->released - job->stopped) / 1000);
}

void rewind_serve(struct vm *vm)
{
	for (;;) {
		struct rewind_job *job = STAILQ_FIRST(&vm->rewinds.waiting);

		if (job && !job->stopped) {
			job->stopped = now_ns();
			vcpus_hold(vm, HOLD_REWINDING);
		}
		serve_if_parked(vm);
		if (!job || !job->released)
			return;
		STAILQ_REMOVE_HEAD(&vm->rewinds.waiting, link);
		reply_json(vm, job->connection, describe(job));
		free(job);
	}
}
