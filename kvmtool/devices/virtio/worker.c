#include "devices/virtio/worker.h"

#include "base/util.h"
#include "devices/machine.h"

#define STACK_SIZE (256 * KIB)

bool worker_ask(struct worker *worker, worker_job *job, int *result)
{
	if (worker->has_result)
		*result = worker->result;
	else
		worker->job = job;
	return worker->has_result;
}

static void do_job(struct virtio *device, pthread_mutex_t *lock)
{
	struct worker *worker = &device->worker;

	worker->result = worker->job(worker->machine, device, lock);
	worker->has_result = !worker->is_stale;
	worker->is_stale = false;
	worker->job = NULL;
	pthread_cond_signal(&worker->idle);
	loop_wake(worker->machine->loop);
}

static void *run_thread(void *argument)
{
	struct virtio *device = argument;
	pthread_mutex_t *lock = device->worker.machine->loop->lock;

	pthread_mutex_lock(lock);
	do_job(device, lock);
	pthread_mutex_unlock(lock);
	return NULL;
}

/* A thread for each job costs far less than the job, and leaves none for a fork to park. */
void worker_start(struct machine *machine, struct virtio *device)
{
	pthread_attr_t attributes;
	pthread_t thread;

	device->worker.machine = machine;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	if (pthread_create(&thread, &attributes, run_thread, device) != 0)
		do_job(device, NULL);
	pthread_attr_destroy(&attributes);
}

void worker_drop_result(struct worker *worker)
{
	worker->is_stale = worker->job != NULL;
	worker->has_result = false;
}

void worker_await(struct machine *machine, struct worker *worker)
{
	while (worker->job)
		pthread_cond_wait(&worker->idle, machine->loop->lock);
}
