#include "monitor/vcpu_threads.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

#include "base/util.h"
#include "monitor/monitor.h"
#include "monitor/ram_file.h"
#include "platform/platform.h"

#define KICK_SIGNAL SIGUSR1
#define STACK_SIZE (256 * KIB)

enum { PRIMING_TRIES = 8 };

/* The signal's only job is to end KVM_RUN. */
static void kicked(int signal)
{
	(void)signal;
}

static int enter_guest(struct vcpu_thread *thread)
{
	struct monitor *monitor = thread->monitor;
	struct vcpu_threads *threads = &monitor->process.threads;
	bool first = !thread->has_run;
	int code;

	thread->has_run = true;
	if (first && ++threads->have_run == monitor->vm.vcpu_count)
		pthread_cond_signal(&threads->changed);
	pthread_mutex_unlock(&monitor->process.lock);
	if (first && !thread->first_run)
		thread->first_run = now_ns();
	code = vcpu_enter(thread->vcpu);
	pthread_mutex_lock(&monitor->process.lock);
	return code;
}

static void serve_access(struct monitor *monitor, const struct access *access)
{
	if (!machine_access(&monitor->machine, access))
		diag(monitor->verbosity, DIAG_DEBUG, "%s: no device for a %s of %s %#" PRIx64,
		     monitor->member.name, access->write ? "write" : "read",
		     access->space == SPACE_PORT ? "port" : "address", access->address);
}

enum stop_reason vcpus_serve_stop(struct monitor *monitor, struct vcpu *vcpu, int code)
{
	struct vcpu_stop stop;

	vcpu_explain_stop(vcpu, code, &stop);
	if (stop.reason == STOP_ACCESS)
		for (; stop.count--; stop.access.data += stop.access.size)
			serve_access(monitor, &stop.access);
	else if (stop.reason == STOP_SHUTDOWN)
		platform_serve_shutdown(&monitor->machine, vcpu);
	else if (stop.reason == STOP_FAILURE ||
	         (stop.reason == STOP_MEMORY_FAULT && !ram_file_explain_fault(monitor)))
		monitor_end(monitor, EXIT_VCPU_FAILURE, "%s", stop.error.text);
	return stop.reason;
}

/*
 * After an exit the guest's instruction is half done, and only KVM_RUN can finish it, perhaps with further
 * exits. So a vCPU that can run parks only when it is interrupted.
 */
static void run_until_held(struct vcpu_thread *thread)
{
	struct process *process = &thread->monitor->process;
	enum stop_reason reason;

	do {
		int code;

		vcpu_set_immediate_exit(thread->vcpu, process->threads.holds);
		code = enter_guest(thread);
		while (process->threads.exits_deferred)
			pthread_cond_wait(&process->threads.released, &process->lock);
		reason = vcpus_serve_stop(thread->monitor, thread->vcpu, code);
	} while (reason != STOP_FAILURE && reason != STOP_MEMORY_FAULT &&
	         (reason != STOP_INTERRUPTED || !process->threads.holds));
}

/*
 * A VM's first KVM_RUN makes a helper thread, and gives EAGAIN if it cannot. A vCPU that is woken gives that
 * too, so the first call is one that cannot run the guest. Some kernels give ENOMEM for any failure there,
 * even a pending signal.
 */
static void prime(struct vcpu_thread *thread)
{
	struct vcpu_threads *threads = &thread->monitor->process.threads;
	int code, tries = 0;

	vcpu_set_immediate_exit(thread->vcpu, true);
	do
		code = vcpu_enter(thread->vcpu);
	while (code == ENOMEM && ++tries < PRIMING_TRIES);
	threads->is_primed = true;
	if (code == EAGAIN || code == ENOMEM)
		threads->refusal = code;
}

int vcpus_check_start(const struct monitor *monitor, struct error *error)
{
	if (!monitor->process.threads.refusal)
		return 0;
	error_set(
		error,
		"KVM cannot start the VM's helper thread: %s; raise the limit on tasks (ulimit -u, pids.max), or free some memory",
		strerror(monitor->process.threads.refusal));
	error->code = monitor->process.threads.refusal;
	return -1;
}

static void prime_at_start(struct vcpu_thread *thread)
{
	struct error error;

	thread->first_run = now_ns();
	prime(thread);
	if (vcpus_check_start(thread->monitor, &error) == 0)
		return;
	monitor_end(thread->monitor, EXIT_VCPU_FAILURE, "%s", error.text);
	pthread_cond_signal(&thread->monitor->process.threads.changed);
}

static void *run_thread(void *argument)
{
	struct vcpu_thread *thread = argument;
	struct process *process = &thread->monitor->process;
	struct vcpu_threads *threads = &process->threads;

	pthread_mutex_lock(&process->lock);
	if (threads->to_prime) {
		prime(thread);
		if (--threads->to_prime == 0)
			pthread_cond_signal(&threads->changed);
	}
	for (;;) {
		while (threads->holds)
			pthread_cond_wait(&threads->released, &process->lock);
		if (!threads->is_primed) {
			prime_at_start(thread);
			continue;
		}
		thread->running = true;
		threads->running++;
		run_until_held(thread);
		thread->running = false;
		if (--threads->running == 0) {
			pthread_cond_signal(&threads->changed);
			rewind_note_parked(thread->monitor);
		}
	}
	return NULL;
}

int vcpus_create_threads(struct monitor *monitor, struct error *error)
{
	const struct sigaction kick = { .sa_handler = kicked, .sa_flags = SA_RESTART };
	struct vcpu_threads *threads = &monitor->process.threads;
	pthread_attr_t attributes;
	int result = 0;

	threads->holds = HOLD_BUILDING;
	pthread_cond_init(&threads->released, NULL);
	pthread_cond_init(&threads->changed, NULL);
	sigaction(KICK_SIGNAL, &kick, NULL);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	for (unsigned int i = 0; i < monitor->vm.vcpu_count && result == 0; i++) {
		struct vcpu_thread *thread = &threads->each[i];

		*thread = (struct vcpu_thread){ .monitor = monitor, .vcpu = &monitor->vm.vcpus[i] };
		errno = pthread_create(&thread->id, &attributes, run_thread, thread);
		if (errno)
			result = fail_errno(error, "cannot start the thread of vCPU %u", i);
	}
	pthread_attr_destroy(&attributes);
	return result;
}

/* The caller has held the lock since it made the threads, so none has looked at `to_prime` yet. */
int vcpus_prime(struct monitor *monitor, struct error *error)
{
	for (monitor->process.threads.to_prime = monitor->vm.vcpu_count; monitor->process.threads.to_prime;)
		pthread_cond_wait(&monitor->process.threads.changed, &monitor->process.lock);
	return vcpus_check_start(monitor, error);
}

/* KVM looks at the flag only on entry; the signal is for a vCPU that is already inside. */
void vcpus_hold(struct monitor *monitor, enum hold hold)
{
	bool already_asked = monitor->process.threads.holds;

	monitor->process.threads.holds |= hold;
	if (already_asked)
		return;
	for (unsigned int i = 0; i < monitor->vm.vcpu_count; i++) {
		struct vcpu_thread *thread = &monitor->process.threads.each[i];

		if (!thread->running || pthread_equal(thread->id, pthread_self()))
			continue;
		vcpu_set_immediate_exit(thread->vcpu, true);
		pthread_kill(thread->id, KICK_SIGNAL);
	}
}

void vcpus_await_parked(struct monitor *monitor)
{
	while (monitor->process.threads.running)
		pthread_cond_wait(&monitor->process.threads.changed, &monitor->process.lock);
}

void vcpus_release(struct monitor *monitor, enum hold hold)
{
	bool last = monitor->process.threads.holds == hold;

	monitor->process.threads.holds &= ~hold;
	if (!last)
		return;
	for (unsigned int i = 0; i < monitor->vm.vcpu_count; i++)
		if (!monitor->process.threads.each[i].running)
			arch_announce_pause(&monitor->vm.vcpus[i]);
	pthread_cond_broadcast(&monitor->process.threads.released);
}

void vcpus_defer_exits(struct monitor *monitor, bool on)
{
	monitor->process.threads.exits_deferred = on;
	if (!on)
		pthread_cond_broadcast(&monitor->process.threads.released);
}

/* The guest may hold itself, to fork or to end, before every vCPU has had its first turn. */
int64_t vcpus_start(struct monitor *monitor)
{
	struct vcpu_threads *threads = &monitor->process.threads;
	int64_t last = 0;

	vcpus_release(monitor, HOLD_BUILDING);
	while (threads->have_run < monitor->vm.vcpu_count && !threads->holds)
		pthread_cond_wait(&threads->changed, &monitor->process.lock);
	for (unsigned int i = 0; i < monitor->vm.vcpu_count; i++) {
		struct vcpu_thread *thread = &monitor->process.threads.each[i];

		while (thread->has_run && !thread->first_run)
			sched_yield();
		last = MAX(last, thread->first_run);
	}
	return last ? last : now_ns();
}
