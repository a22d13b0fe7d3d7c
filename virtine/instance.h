/* One VM with its process: how it is started, run, snapshotted and reset. */
#pragma once

#include "linux/process.h"
#include "vm/image.h"
#include "vm/machine.h"

/* What the instances of a virtine are made from. Nothing changes it once the snapshot is taken. */
struct origin {
	struct rules rules;
	int64_t timeout_ns;
	int timeout_signal;
	bool is_interruptible, can_reset;

	/* The snapshot */
	struct image image;
	struct registers registers;
	struct task task;

	struct machine_model model;
};

struct instance {
	struct machine machine;
	const struct origin *origin;
	struct virtine *owner;
	pid_t thread; /* that ran it last */
	int64_t deadline;
	struct process process;
};

/* Loads the program, and runs it up to where its snapshot belongs. NULL only if it made no instance. */
struct instance *instance_boot(struct origin *origin, int file, const struct virtine_options *options,
                               struct virtine_result *result);

/* Follows a boot that has no error, and leaves its own in the same result. The instance is then clean. */
void instance_take_snapshot(struct instance *instance, struct origin *origin);

/* Another clean one. */
struct instance *instance_create(const struct origin *origin, struct error *error);
void instance_destroy(struct instance *instance);

/* Each leaves its outcome in the result. The second goes on with a call or a boot that was interrupted. */
void instance_call(struct instance *instance, const void *input, size_t size,
                   const struct virtine_policy *extra, struct virtine_result *result);
void instance_resume(struct instance *instance, struct virtine_result *result);

/* Makes it clean again after a call that ended well. Returns false if it must be destroyed instead. */
bool instance_reset(struct instance *instance);
