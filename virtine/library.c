/* The functions of virtine.h. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "base/fd.h"
#include "base/util.h"
#include "pool.h"
#include "timeout.h"

#define DEFAULT_MEMORY (256 * MIB)
#define DEFAULT_OUTPUT (256 * MIB)
/* With the address at which it lies, the largest stays within the 64 GiB that every CPU can reach. */
#define LEAST_MEMORY MIB
#define MOST_MEMORY (32 * GIB)

enum { DEFAULT_POOL = 64, ALL_FLAGS = VIRTINE_SNAPSHOT_AT_ENTRY | VIRTINE_LENIENT | VIRTINE_INTERRUPTIBLE };

struct virtine {
	struct pool *pool;
	unsigned int capacity;
	bool has_snapshot, moves_vcpus_cheaply;
	struct origin origin;
};

/* Remembered, so that a call makes no system call but KVM_RUN. It serves only as a key in pools. */
static pid_t this_thread(void)
{
	static _Thread_local pid_t id;

	return id = id ?: gettid();
}

static struct virtine_options with_defaults(const struct virtine_options *given, const char *const *arguments)
{
	static const char *const no_variables[] = { NULL };
	struct virtine_options options = given ? *given : (struct virtine_options){ 0 };

	options.arguments = options.arguments ?: arguments;
	options.environment = options.environment ?: no_variables;
	options.directory = options.directory ?: "/";
	options.memory = options.memory ?: DEFAULT_MEMORY;
	options.output_limit = options.output_limit ?: DEFAULT_OUTPUT;
	options.timeout_signal = options.timeout_signal ?: SIGRTMAX - 4;
	options.pool = options.pool ?: DEFAULT_POOL;
	options.kvm = options.kvm ?: "/dev/kvm";
	return options;
}

static int configure(struct virtine *virtine, const struct virtine_options *options, struct error *error)
{
	struct origin *origin = &virtine->origin;
	struct utsname host;

	origin->model.kvm = origin->image.fd = -1;
	if (options->memory < LEAST_MEMORY || options->memory > MOST_MEMORY)
		return fail(error, "a virtine's memory is from 1 MiB to 32 GiB, not %lu bytes",
		            options->memory);
	if (options->pool > POOL_MAX)
		return fail(error, "a pool holds at most %d VMs, not %u", POOL_MAX, options->pool);
	if (options->flags & ~ALL_FLAGS)
		return fail(error, "the options have unknown flags, %#x", options->flags);
	origin->rules = (struct rules){ .memory = PAGE_DOWN(options->memory),
		                        .output_limit = options->output_limit,
		                        .is_lenient = options->flags & VIRTINE_LENIENT,
		                        .directory = strdup(options->directory) };
	origin->timeout_ns = (int64_t)MIN(options->timeout_ns, INT64_MAX / 2);
	origin->timeout_signal = options->timeout_signal;
	origin->is_interruptible = options->flags & VIRTINE_INTERRUPTIBLE;
	origin->can_reset = !arch_shadows_paging();
	virtine->moves_vcpus_cheaply = uname(&host) == 0 && strverscmp(host.release, "6.13") >= 0;
	virtine->capacity = options->pool;
	virtine->pool = pool_create(virtine->capacity);
	if (!virtine->pool || !origin->rules.directory)
		return fail_errno(error, "cannot allocate a virtine");
	if (policy_prepare(&origin->rules.policy, &options->policy, options->directory, 0, error) < 0)
		return -1;
	return options->timeout_ns ? timeout_claim_signal(options->timeout_signal, error) : 0;
}

/* The result holds the booted instance, which this takes out of it unless there is an error. */
static void finish_opening(struct virtine *virtine, struct virtine_result *result)
{
	struct instance *first = result->vm;

	if (!result->error)
		instance_take_snapshot(first, &virtine->origin);
	if (result->error)
		return;
	virtine->has_snapshot = true;
	result->vm = NULL;
	/* KVM's copy of its page tables may not have seen the snapshot clear their dirty bits. */
	if (virtine->origin.can_reset)
		pool_put(virtine->pool, virtine->capacity, first);
	else
		instance_destroy(first);
}

static struct virtine *open_as(int fd, const char *name, const struct virtine_options *given,
                               struct virtine_result *result)
{
	const char *const arguments[] = { name, NULL };
	const struct virtine_options options = with_defaults(given, arguments);
	struct virtine *virtine = calloc(1, sizeof(*virtine));
	struct error error = { .text = "there is no memory for a virtine" };
	struct instance *first = NULL;

	result_clear(result);
	if (!virtine || configure(virtine, &options, &error) < 0)
		result_set_error(result, VIRTINE_HOST_ERROR, error.text);
	else
		first = instance_boot(&virtine->origin, fd, &options, result);
	if (first) {
		first->owner = virtine;
		first->thread = this_thread();
		result->vm = first;
		finish_opening(virtine, result);
	}
	if (!result->error || result->error == VIRTINE_INTERRUPTED)
		return virtine;
	if (first)
		instance_destroy(first);
	result->vm = NULL;
	virtine_close(virtine);
	return NULL;
}

struct virtine *virtine_open_fd(int fd, const struct virtine_options *options, struct virtine_result *result)
{
	return open_as(fd, "virtine", options, result);
}

/* O_NONBLOCK keeps a FIFO from holding this up. */
struct virtine *virtine_open(const char *path, const struct virtine_options *options,
                             struct virtine_result *result)
{
	const int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct virtine *virtine;
	struct error error;

	if (fd < 0) {
		error_set_errno(&error, "cannot open %s", path);
		result_clear(result);
		result_set_error(result, VIRTINE_BAD_PROGRAM, error.text);
		return NULL;
	}
	virtine = open_as(fd, path, options, result);
	close(fd);
	return virtine;
}

enum virtine_error virtine_call(struct virtine *virtine, const void *input, size_t size,
                                const struct virtine_policy *extra, struct virtine_result *result)
{
	const pid_t thread = this_thread();
	struct instance *instance = pool_take(virtine->pool, thread, virtine->moves_vcpus_cheaply);
	struct error error;

	if (!virtine->has_snapshot)
		error_set(&error, "the program's start was interrupted, and never finished");
	else if (!instance)
		instance = instance_create(&virtine->origin, &error);
	result_clear(result);
	if (!instance) {
		result_set_error(result, VIRTINE_HOST_ERROR, error.text);
		return result->error;
	}
	instance->owner = virtine;
	instance->thread = thread;
	result->vm = instance;
	instance_call(instance, input, size, extra, result);
	return result->error;
}

enum virtine_error virtine_resume(struct virtine_result *result)
{
	struct instance *instance = result->vm;

	if (result->error != VIRTINE_INTERRUPTED || !instance)
		return result->error;
	instance_resume(instance, result);
	if (!instance->owner->has_snapshot)
		finish_opening(instance->owner, result);
	return result->error;
}

void virtine_release(struct virtine_result *result)
{
	struct instance *instance = result->vm;

	free(result->output.data);
	free(result->errors.data);
	result->output = result->errors = (struct virtine_bytes){ 0 };
	result->vm = NULL;
	if (!instance)
		return;
	if (!result->error && instance_reset(instance))
		pool_put(instance->owner->pool, instance->owner->capacity, instance);
	else
		instance_destroy(instance);
}

void virtine_close(struct virtine *virtine)
{
	struct origin *origin;

	if (!virtine)
		return;
	origin = &virtine->origin;
	if (virtine->pool)
		pool_destroy(virtine->pool, virtine->capacity);
	files_close_own(&origin->task.files);
	image_destroy(&origin->image);
	policy_destroy(&origin->rules.policy);
	free(origin->rules.directory);
	fd_close(&origin->model.kvm);
	free(virtine);
}
