#include "monitor/vcpu_threads.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/util.h"
#include "core/kvm_pages.h"
#include "monitor/monitor.h"

#define KICK_SIGNAL SIGUSR1
#define STACK_SIZE (256 * KIB)

enum { PRIMING_TRIES = 8 };

/* The signal's only job is to end KVM_RUN. */
static void kicked(int signal)
{
	(void)signal;
}

static void set_immediate_exit(struct vcpu *vcpu, bool on)
{
	*(volatile uint8_t *)&vcpu->run->immediate_exit = on;
}

static int enter_guest(struct vcpu *vcpu)
{
	struct vm *vm = vcpu->vm;
	bool first = !vcpu->has_run;
	int code;

	vcpu->has_run = true;
	if (first && ++vm->control.have_run == vm->vcpu_count)
		pthread_cond_signal(&vm->control.changed);
	pthread_mutex_unlock(&vm->lock);
	if (first && !vcpu->first_run)
		vcpu->first_run = now_ns();
	code = ioctl(vcpu->fd, KVM_RUN, 0) < 0 ? errno : 0;
	pthread_mutex_lock(&vm->lock);
	return code;
}

/*
 * After an exit the guest's instruction is half done, and only KVM_RUN can finish it, perhaps with further
 * exits. So a vCPU parks on nothing but EINTR.
 */
static void run_until_held(struct vcpu *vcpu)
{
	struct vm *vm = vcpu->vm;
	int code;

	do {
		set_immediate_exit(vcpu, vm->control.holds);
		code = enter_guest(vcpu);
		while (vm->control.exits_deferred)
			pthread_cond_wait(&vm->control.released, &vm->lock);
		if (code == 0) {
			cpu_handle_exit(vcpu);
		} else if (code != EINTR && code != EAGAIN) {
			cpu_fail_to_run(vcpu, code);
			return;
		}
	} while (code != EINTR || !vm->control.holds);
}

/*
 * A VM's first KVM_RUN makes a helper thread, and gives EAGAIN if it cannot. A vCPU that is woken gives that
 * too, so the first call is one that cannot run the guest. Some kernels give ENOMEM for any failure there,
 * even a pending signal.
 */
static void prime(struct vcpu *vcpu)
{
	struct vcpu_control *control = &vcpu->vm->control;
	int code, tries = 0;

	set_immediate_exit(vcpu, true);
	do
		code = ioctl(vcpu->fd, KVM_RUN, 0) < 0 ? errno : 0;
	while (code == ENOMEM && ++tries < PRIMING_TRIES);
	control->is_primed = true;
	if (code == EAGAIN || code == ENOMEM)
		control->refusal = code;
}

int vcpus_check_start(const struct vm *vm, struct error *error)
{
	if (!vm->control.refusal)
		return 0;
	error_set(
		error,
		"KVM cannot start the VM's helper thread: %s; raise the limit on tasks (ulimit -u, pids.max), or free some memory",
		strerror(vm->control.refusal));
	error->code = vm->control.refusal;
	return -1;
}

static void prime_at_start(struct vcpu *vcpu)
{
	struct error error;

	vcpu->first_run = now_ns();
	prime(vcpu);
	if (vcpus_check_start(vcpu->vm, &error) == 0)
		return;
	vm_end(vcpu->vm, EXIT_VCPU_FAILURE, "%s", error.text);
	pthread_cond_signal(&vcpu->vm->control.changed);
}

static void *vcpu_thread(void *argument)
{
	struct vcpu *vcpu = argument;
	struct vcpu_control *control = &vcpu->vm->control;

	pthread_mutex_lock(&vcpu->vm->lock);
	if (control->to_prime) {
		prime(vcpu);
		if (--control->to_prime == 0)
			pthread_cond_signal(&control->changed);
	}
	for (;;) {
		while (control->holds)
			pthread_cond_wait(&control->released, &vcpu->vm->lock);
		if (!control->is_primed) {
			prime_at_start(vcpu);
			continue;
		}
		vcpu->running = true;
		control->running++;
		run_until_held(vcpu);
		vcpu->running = false;
		if (--control->running == 0) {
			pthread_cond_signal(&control->changed);
			rewind_note_parked(vcpu->vm);
		}
	}
	return NULL;
}

static int create_one(struct vm *vm, unsigned int index, const pthread_attr_t *attributes,
                      struct error *error)
{
	struct vcpu *vcpu = &vm->vcpus[index];

	vcpu->vm = vm;
	vcpu->index = index;
	vcpu->running = vcpu->has_run = false;
	vcpu->first_run = 0;
	vcpu->fd = kvm_pages_create_vcpu(&vm->kvm_pages, vm->fd, index);
	if (vcpu->fd < 0)
		return fail_errno(error, "cannot create vCPU %u", index);
	/* In a clone this mapping would still be the source's vCPU, and keep the source's VM alive. */
	vcpu->run = mmap(NULL, vm->run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
	if (vcpu->run == MAP_FAILED || madvise(vcpu->run, vm->run_size, MADV_DONTFORK) < 0)
		return fail_errno(error, "cannot map vCPU %u", index);
	if (vm->dirty.has_rings && dirty_ring_map(vcpu, error) < 0)
		return -1;
	errno = pthread_create(&vcpu->thread, attributes, vcpu_thread, vcpu);
	return errno ? fail_errno(error, "cannot start the thread of vCPU %u", index) : 0;
}

int vcpus_create(struct vm *vm, struct error *error)
{
	const struct sigaction kick = { .sa_handler = kicked, .sa_flags = SA_RESTART };
	pthread_attr_t attributes;
	int result = 0;

	vm->control = (struct vcpu_control){
		.holds = HOLD_BUILDING,
		.released = PTHREAD_COND_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	sigaction(KICK_SIGNAL, &kick, NULL);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	for (unsigned int i = 0; i < vm->vcpu_count && result == 0; i++)
		result = create_one(vm, i, &attributes, error);
	pthread_attr_destroy(&attributes);
	return result;
}

/* No thread has had the lock yet. */
int vcpus_prime(struct vm *vm, struct error *error)
{
	for (vm->control.to_prime = vm->vcpu_count; vm->control.to_prime;)
		pthread_cond_wait(&vm->control.changed, &vm->lock);
	return vcpus_check_start(vm, error);
}

/* KVM looks at the flag only on entry; the signal is for a vCPU that is already inside. */
void vcpus_hold(struct vm *vm, enum hold hold)
{
	bool already_asked = vm->control.holds;

	vm->control.holds |= hold;
	if (already_asked)
		return;
	for (struct vcpu *vcpu = vm->vcpus; vcpu < vm->vcpus + vm->vcpu_count; vcpu++) {
		if (!vcpu->running || pthread_equal(vcpu->thread, pthread_self()))
			continue;
		set_immediate_exit(vcpu, true);
		pthread_kill(vcpu->thread, KICK_SIGNAL);
	}
}

void vcpus_await_parked(struct vm *vm)
{
	while (vm->control.running)
		pthread_cond_wait(&vm->control.changed, &vm->lock);
}

void vcpus_release(struct vm *vm, enum hold hold)
{
	bool last = vm->control.holds == hold;

	vm->control.holds &= ~hold;
	if (!last)
		return;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (!vm->vcpus[i].running)
			cpu_announce_pause(&vm->vcpus[i]);
	pthread_cond_broadcast(&vm->control.released);
}

void vcpus_defer_exits(struct vm *vm, bool on)
{
	vm->control.exits_deferred = on;
	if (!on)
		pthread_cond_broadcast(&vm->control.released);
}

/* The guest may hold itself, to fork or to end, before every vCPU has had its first turn. */
int64_t vcpus_start(struct vm *vm)
{
	struct vcpu_control *control = &vm->control;
	int64_t last = 0;

	vcpus_release(vm, HOLD_BUILDING);
	while (control->have_run < vm->vcpu_count && !control->holds)
		pthread_cond_wait(&control->changed, &vm->lock);
	for (struct vcpu *vcpu = vm->vcpus; vcpu < vm->vcpus + vm->vcpu_count; vcpu++) {
		while (vcpu->has_run && !vcpu->first_run)
			sched_yield();
		last = MAX(last, vcpu->first_run);
	}
	return last ? last : now_ns();
}
