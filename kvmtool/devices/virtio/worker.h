/*
 * A thread for a request that has to wait for the host's disk, so that only its own queue waits. The request
 * stays in the queue, marked as backlog, and is served a second time when the result is there. So it is never
 * half done: a fork, a save or a checkpoint sees a request that has yet to be served.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

struct machine;
struct virtio;

/* Called with `lock` held, which it drops while it waits. If no thread could be had, `lock` is NULL. */
typedef int worker_job(struct machine *machine, struct virtio *device, pthread_mutex_t *lock);

/* It starts zeroed. */
struct worker {
	worker_job *job; /* NULL unless it is busy */
	bool is_stale;   /* the job's request is gone, and its result is to be dropped */
	bool has_result;
	int result;
	struct machine *machine;
	pthread_cond_t idle;
};

/*
 * For a `serve` of virtqueue_serve(). The first time it returns false, and `serve` must then return with the
 * request undone. The second time it gives the job's result.
 */
bool worker_ask(struct worker *worker, worker_job *job, int *result);

/* For virtqueue_serve(), after that. */
void worker_start(struct machine *machine, struct virtio *device);

/* For when the device's queues have been reset or rewound. */
void worker_drop_result(struct worker *worker);

/* Returns once the worker is idle. */
void worker_await(struct machine *machine, struct worker *worker);
