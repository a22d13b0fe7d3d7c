#include "workload.h"

#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/sysinfo.h>

enum { LAST_ROUNDS = 20 };

static void (*do_round)(unsigned int thread, unsigned long number);
static unsigned int cpus;
static pthread_barrier_t begun;
static atomic_bool stopping;

void move_to_cpu(unsigned long cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu % cpus, &set);
	if (sched_setaffinity(0, sizeof(set), &set) < 0)
		err(1, "sched_setaffinity");
}

static void *work(void *argument)
{
	unsigned int thread = (uintptr_t)argument;

	move_to_cpu(thread);
	pthread_barrier_wait(&begun);
	for (unsigned long number = 0, left = LAST_ROUNDS; left; number++, left -= stopping)
		do_round(thread, number);
	return NULL;
}

void workload_run(unsigned int threads_per_cpu, void (*round)(unsigned int thread, unsigned long number))
{
	pthread_t threads[THREADS_MAX];
	unsigned int count;
	sigset_t stop;

	do_round = round;
	cpus = get_nprocs();
	count = MIN(cpus * threads_per_cpu, THREADS_MAX);
	sigemptyset(&stop);
	sigaddset(&stop, SIGTERM);
	sigprocmask(SIG_BLOCK, &stop, NULL);
	pthread_barrier_init(&begun, NULL, count + 1);
	for (uintptr_t i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, work, (void *)i))
			errx(1, "cannot start a thread");
	pthread_barrier_wait(&begun);
	dprintf(1, "working\n");
	while (sigwaitinfo(&stop, NULL) < 0)
		continue;
	stopping = true;
	for (unsigned int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}
