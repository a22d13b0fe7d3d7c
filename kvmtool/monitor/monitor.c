#include "monitor/monitor.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "core/x86/tsc.h"
#include "monitor/ram_file.h"

/* How long an ended VM waits for a client to take the rest of a long reply. */
#define REPLY_GRACE_NS (2 * NS_PER_SECOND)

enum { RETRY_MS = 100 };

void vm_signals(sigset_t *set)
{
	static const int signals[] = { SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ };

	sigemptyset(set);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaddset(set, signals[i]);
}

static void reap_children(struct vm *vm)
{
	for (pid_t child; (child = member_reap(&vm->member));)
		saving_note_death(vm, child);
}

static void take_signal(struct vm *vm, struct watch *watch)
{
	struct signalfd_siginfo signal;

	if (read(watch->fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGCHLD)
		reap_children(vm);
	else if (signal.ssi_signo != SIGPIPE && signal.ssi_signo != SIGXFSZ)
		vm_end_by_signal(vm, (int)signal.ssi_signo);
}

static int watch_signals(struct vm *vm, struct error *error)
{
	sigset_t set;
	int fd;

	vm_signals(&set);
	fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd < 0)
		return fail_errno(error, "cannot watch for signals");
	loop_add(&vm->loop, &vm->signals, fd, take_signal);
	return 0;
}

/* A child inherits the lock in whatever state it had. */
static void take_new_lock(struct vm *vm)
{
	pthread_mutex_init(&vm->lock, NULL);
	pthread_mutex_lock(&vm->lock);
}

int vm_create(struct vm *vm, struct error *error)
{
	take_new_lock(vm);
	if (machine_create(vm, error) < 0)
		return -1;
	return vcpus_create(vm, error);
}

int vm_save(struct vm *vm, struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_save(&vm->vcpus[i], error) < 0)
			return -1;
	return machine_save_clock(vm, error);
}

/* KVM bases kvmclock on the TSCs only once they all agree, and timers are then set against both. */
int vm_load(struct vm *vm, struct error *error)
{
	tsc_follow_host(vm);
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_load_model(&vm->vcpus[i], error) < 0 || cpu_load_tsc(&vm->vcpus[i], error) < 0)
			return -1;
	if (machine_load_clock(vm, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (cpu_load(&vm->vcpus[i], error) < 0)
			return -1;
	return 0;
}

static int attach_event_loop(struct vm *vm, struct error *error)
{
	if (loop_attach(&vm->loop, error) < 0 || watch_signals(vm, error) < 0)
		return -1;
	fork_queue_attach(vm);
	return 0;
}

int vm_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	return attach_event_loop(vm, error) < 0 ? -1 : devices_attach(vm, reason, error);
}

int vm_open(struct vm *vm, enum attach_reason reason, struct error *error)
{
	if (server_attach(vm, error) < 0 || virtio_attach_all(vm, reason, error) < 0)
		return -1;
	record_set_network(vm->member.record, &vm->network);
	return 0;
}

int vm_attach_frozen(struct vm *vm, struct error *error)
{
	take_new_lock(vm);
	vm->control.holds = HOLD_FROZEN;
	if (attach_event_loop(vm, error) < 0 || server_attach(vm, error) < 0)
		return -1;
	return console_device.attach(vm, ATTACH_CLONE, error);
}

void vm_forget(struct vm *vm)
{
	vm->network = (struct network_status){ 0 };
	fork_queue_forget(vm);
	server_forget(vm);
	console_forget(vm);
	template_forget(vm);
	dirty_forget(vm);
	rewind_forget(vm);
	saving_forget(vm);
}

void vm_end(struct vm *vm, int status, const char *format, ...)
{
	va_list arguments;

	if (vm->ending.at)
		return;
	vm->ending.at = clock_ns(CLOCK_REALTIME);
	vm->ending.status = status;
	va_start(arguments, format);
	vsnprintf(vm->ending.reason, sizeof(vm->ending.reason), format, arguments);
	va_end(arguments);
	vcpus_hold(vm, HOLD_ENDED);
	loop_wake(&vm->loop);
}

void vm_end_by_signal(struct vm *vm, int signal)
{
	if (signal)
		vm_end(vm, EXIT_SIGNAL_BASE + signal, "stopped by signal %d", signal);
	else
		vm_end(vm, 0, "stopped");
}

static void take_turn(struct vm *vm)
{
	int timeout_ms = pool_timeout_ms(vm);

	if (timeout_ms < 0 && (vm->ending.at || server_is_starved(vm)))
		timeout_ms = RETRY_MS;
	if (timeout_ms < 0 && vm->ram.file.is_open)
		timeout_ms = RAM_FILE_CHECK_MS;
	loop_turn(vm, timeout_ms);
	ram_file_watch(vm);
	if (!vm_is_template(vm))
		virtio_serve_backlog(vm);
	rewind_serve(vm);
	fork_queue_serve(vm);
	template_serve(vm);
	console_serve(vm);
	server_serve(vm);
}

void vm_serve(struct vm *vm)
{
	int64_t deadline;

	while (!vm->ending.at || fork_queue_is_busy(vm))
		take_turn(vm);
	for (deadline = now_ns() + REPLY_GRACE_NS; server_is_replying(vm) && now_ns() < deadline;)
		take_turn(vm);
	vcpus_await_parked(vm);
	diag(vm->verbosity, DIAG_DEBUG, "%s ended: %s", vm->member.name, vm->ending.reason);
	if (!vm_is_template(vm))
		virtio_finish_all(vm);
	member_leave(&vm->member, &vm->ending);
	/* Clients hear of the end now, not after the kernel has taken the VM apart. */
	fd_close_others((int[]){ vm->working_set.report, vm->member.keeper },
	                vm->working_set.reporting ? 2 : 0);
	close(STDERR_FILENO);
	if (vm->working_set.reporting)
		working_set_report(vm);
	_exit(vm->ending.status);
}
