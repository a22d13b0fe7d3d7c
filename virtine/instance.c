#include "instance.h"

#include <sys/mman.h>

#include "base/util.h"
#include "exception.h"
#include "linux/loader.h"
#include "timeout.h"

/* An instance whose calls have written to more than this is dropped, which gives the memory back. */
#define MOST_PRIVATE (16 * MIB)

/* A signal that comes while a system call is being answered interrupts nothing, so the caller is asked too.
 */
enum { INTERRUPTIBLE_SLICE_NS = 50000000 };

/* It has a mapping of its own, so that the parts that are never written take no memory. */
static struct instance *allocate(const struct origin *origin, struct error *error)
{
	struct instance *instance = ram_map_scratch(sizeof(*instance));

	if (!instance) {
		error_set_errno(error, "cannot allocate a VM");
		return NULL;
	}
	instance->origin = origin;
	instance->process.rules = &origin->rules;
	return instance;
}

void instance_destroy(struct instance *instance)
{
	machine_destroy(&instance->machine);
	process_destroy(&instance->process);
	munmap(instance, sizeof(*instance));
}

/* Runs the guest until it next needs the host. Returns false if a signal came first. */
static bool enter(struct instance *instance)
{
	struct process *process = &instance->process;
	struct mailbox *mailbox = supervisor_mailbox(&process->space);
	struct vcpu_stop stop;

	if (process->space.needs_flush && mailbox->action == ACTION_RETURN)
		mailbox->action = ACTION_FLUSH;
	process->space.needs_flush = false;
	vcpu_run(&instance->machine.vcpu, &stop);
	if (stop.reason == STOP_INTERRUPTED)
		return false;
	if (stop.reason == STOP_ACCESS && stop.access.address == PORT_SYSCALL)
		process->task.is_in_system_call = true;
	else if (stop.reason == STOP_ACCESS && stop.access.address == PORT_EXCEPTION)
		exception_report(process, &mailbox->exception);
	else if (stop.reason == STOP_MEMORY_FAULT || stop.reason == STOP_FAILURE)
		process_fail(process, VIRTINE_HOST_ERROR, "%s", stop.error.text);
	else
		process_fail(process, VIRTINE_FAULT, "the guest's CPU has shut down");
	return true;
}

static void report_timeout(struct instance *instance)
{
	struct process *process = &instance->process;
	const double seconds = (double)instance->origin->timeout_ns / NS_PER_SECOND;
	uint64_t *address = &process->call.result->address;

	*address = machine_instruction(&instance->machine);
	if (*address >= process->space.end)
		*address = process_registers(process)->rip;
	if (process->task.is_in_system_call)
		process_refuse(process, VIRTINE_TIMEOUT, "the limit is %g s", seconds);
	else
		process_fail(process, VIRTINE_TIMEOUT, "the program timed out after %g s, at %#lx", seconds,
		             *address);
}

static void run_until_stopped(struct instance *instance)
{
	const int64_t slice_end = instance->origin->is_interruptible ? now_ns() + INTERRUPTIBLE_SLICE_NS : 0;
	struct process *process = &instance->process;
	struct call *call = &process->call;

	for (;;) {
		bool went_on;

		if (process->task.is_in_system_call) {
			process_serve(process);
			went_on = !process->task.is_in_system_call;
		} else {
			went_on = enter(instance);
		}
		if (call->has_ended || call->has_reached_input)
			return;
		if (instance->deadline && now_ns() >= instance->deadline) {
			report_timeout(instance);
			return;
		}
		if (slice_end && (!went_on || now_ns() >= slice_end)) {
			result_set_error(call->result, VIRTINE_INTERRUPTED, "the call is suspended");
			return;
		}
	}
}

static void run(struct instance *instance)
{
	struct timeout timeout;
	struct error error;

	if (!instance->deadline) {
		run_until_stopped(instance);
	} else if (timeout_start(&timeout, instance->origin->timeout_signal, instance->deadline, &error) <
	           0) {
		process_fail(&instance->process, VIRTINE_HOST_ERROR, "%s", error.text);
	} else {
		run_until_stopped(instance);
		timeout_stop(&timeout);
	}
}

static void start_clock(struct instance *instance)
{
	instance->deadline = instance->origin->timeout_ns ? now_ns() + instance->origin->timeout_ns : 0;
}

void instance_call(struct instance *instance, const void *input, size_t size,
                   const struct virtine_policy *extra, struct virtine_result *result)
{
	struct error error;

	if (process_begin(&instance->process, input, size, extra, result, &error) < 0) {
		result_set_error(result, VIRTINE_HOST_ERROR, error.text);
		return;
	}
	start_clock(instance);
	run(instance);
}

void instance_resume(struct instance *instance, struct virtine_result *result)
{
	instance->process.call.result = result;
	result_set_error(result, VIRTINE_OK, "");
	run(instance);
}

/* The vCPU's own registers are replaced as it next enters, before any of the program's code runs. */
static void go_to_snapshot(struct instance *instance)
{
	struct mailbox *mailbox = supervisor_mailbox(&instance->process.space);

	process_rewind(&instance->process, &instance->origin->task);
	mailbox->registers = instance->origin->registers;
	mailbox->action = ACTION_RESTART;
}

bool instance_reset(struct instance *instance)
{
	const struct origin *origin = instance->origin;

	if (!origin->can_reset ||
	    !space_reset(&instance->process.space, origin->image.bytes, MOST_PRIVATE / GUEST_PAGE))
		return false;
	go_to_snapshot(instance);
	return true;
}

struct instance *instance_create(const struct origin *origin, struct error *error)
{
	struct instance *instance = allocate(origin, error);

	if (!instance)
		return NULL;
	if (image_map(&origin->image, &instance->process.space, error) < 0 ||
	    machine_create(&instance->machine, &origin->model, &instance->process.space, error) < 0) {
		instance_destroy(instance);
		return NULL;
	}
	go_to_snapshot(instance);
	return instance;
}

struct instance *instance_boot(struct origin *origin, int file, const struct virtine_options *options,
                               struct virtine_result *result)
{
	struct error error;
	struct instance *instance = allocate(origin, &error);
	struct process *process;

	if (!instance) {
		result_set_error(result, VIRTINE_HOST_ERROR, error.text);
		return NULL;
	}
	process = &instance->process;
	process->call = (struct call){ .result = result, .stops_at_input = true };
	loader_load(process, file, options->arguments, options->environment);
	if (result->error)
		return instance;
	supervisor_mailbox(&process->space)->action = ACTION_RESTART;
	start_clock(instance);
	if (machine_model_open(&origin->model, options->kvm, &error) < 0 ||
	    machine_create(&instance->machine, &origin->model, &process->space, &error) < 0)
		result_set_error(result, VIRTINE_HOST_ERROR, error.text);
	else if (!(options->flags & VIRTINE_SNAPSHOT_AT_ENTRY))
		run(instance);
	return instance;
}

/* The instance then gives its own pages up for the image's, and is like any other. */
void instance_take_snapshot(struct instance *instance, struct origin *origin)
{
	struct process *process = &instance->process;
	struct error error;

	if (process->call.has_reached_input) {
		supervisor_mailbox(&process->space)->action = ACTION_SAVE_VECTORS;
		while (!enter(instance))
			continue;
	} else if (process->call.has_ended) {
		process_fail(process, VIRTINE_BAD_PROGRAM,
		             "the program exited with status %d before it read stdin",
		             process->call.result->status);
	}
	if (process->call.has_ended)
		return;
	origin->registers = *process_registers(process);
	origin->task = process->task;
	files_disown(&process->task.files);
	if (image_create(&origin->image, &process->space, &error) < 0 ||
	    image_map(&origin->image, &process->space, &error) < 0)
		process_fail(process, VIRTINE_HOST_ERROR, "%s", error.text);
	else
		go_to_snapshot(instance);
}
