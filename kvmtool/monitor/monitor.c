#include "monitor/monitor.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/ram_file.h"

/* How long an ended VM waits for a client to take the rest of a long reply. */
#define REPLY_GRACE_NS (2 * NS_PER_SECOND)

enum { RETRY_MS = 100 };

void monitor_signals(sigset_t *set)
{
	static const int signals[] = { SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGXFSZ };

	sigemptyset(set);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaddset(set, signals[i]);
}

static void reap_children(struct monitor *monitor)
{
	for (pid_t child; (child = member_reap(&monitor->member));)
		saving_note_death(monitor, child);
}

static void take_signal(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct signalfd_siginfo signal;

	if (read(watch->fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGCHLD)
		reap_children(monitor);
	else if (signal.ssi_signo != SIGPIPE && signal.ssi_signo != SIGXFSZ)
		monitor_end_by_signal(monitor, (int)signal.ssi_signo);
}

static int watch_signals(struct monitor *monitor, struct error *error)
{
	sigset_t set;
	int fd;

	monitor_signals(&set);
	fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd < 0)
		return fail_errno(error, "cannot watch for signals");
	loop_add(&monitor->process.loop, &monitor->process.signals, fd, take_signal, monitor);
	return 0;
}

int monitor_begin_process(struct monitor *monitor, struct error *error)
{
	struct process *process = &monitor->process;

	pthread_mutex_init(&process->lock, NULL);
	pthread_mutex_lock(&process->lock);
	fork_queue_init(&process->forks);
	return loop_create(&process->loop, &process->lock, error) < 0 ? -1 : watch_signals(monitor, error);
}

void monitor_leave_source(struct monitor *monitor, const int *keep, size_t count)
{
	struct fd_list kept = { 0 };

	fd_list_add(&kept, monitor->vm.kvm);
	fd_list_add(&kept, monitor->member.keeper);
	if (monitor->vm.ram.file.is_open)
		fd_list_add(&kept, monitor->vm.ram.file.fd);
	for (size_t i = 0; i < count; i++)
		fd_list_add(&kept, keep[i]);
	machine_inherit(&monitor->machine, &kept);
	fd_list_close_others(&kept);
	vm_disown(&monitor->vm);
	if (!monitor->uses_working_sets && !monitor_is_template(monitor))
		monitor->working_set.count = 0;
	arena_clear(&monitor->process.heap);
	memset(&monitor->process, 0, sizeof(monitor->process));
}

void monitor_end(struct monitor *monitor, int status, const char *format, ...)
{
	va_list arguments;

	if (monitor->process.ending.at)
		return;
	monitor->process.ending.at = clock_ns(CLOCK_REALTIME);
	monitor->process.ending.status = status;
	va_start(arguments, format);
	vsnprintf(monitor->process.ending.reason, sizeof(monitor->process.ending.reason), format, arguments);
	va_end(arguments);
	vcpus_hold(monitor, HOLD_ENDED);
	loop_wake(&monitor->process.loop);
}

void monitor_end_by_signal(struct monitor *monitor, int signal)
{
	if (signal)
		monitor_end(monitor, EXIT_SIGNAL_BASE + signal, "stopped by signal %d", signal);
	else
		monitor_end(monitor, 0, "stopped");
}

static int at_most(int timeout_ms, int limit_ms)
{
	return timeout_ms < 0 ? limit_ms : MIN(timeout_ms, limit_ms);
}

static void take_turn(struct monitor *monitor)
{
	int timeout_ms =
		monitor_is_template(monitor) ? pool_timeout_ms(monitor) : live_pool_timeout_ms(monitor);

	if (monitor->process.ending.at || server_is_starved(monitor))
		timeout_ms = at_most(timeout_ms, RETRY_MS);
	if (monitor->vm.ram.file.is_open)
		timeout_ms = at_most(timeout_ms, RAM_FILE_CHECK_MS);
	loop_turn(&monitor->process.loop, timeout_ms);
	ram_file_watch(monitor);
	if (!monitor_is_template(monitor))
		virtio_serve_backlog(&monitor->machine);
	rewind_serve(monitor);
	fork_queue_serve(monitor);
	template_serve(monitor);
	live_pool_serve(monitor);
	console_serve(monitor);
	server_serve(monitor);
}

void monitor_finish_devices(struct monitor *monitor)
{
	struct ending *ending = &monitor->process.ending;
	struct error error;

	if (virtio_finish_all(&monitor->machine, &error) == 0)
		return;
	ending->status = EXIT_FATAL;
	snprintf(ending->reason, sizeof(ending->reason), REASON_UNMERGED "%.*s",
	         (int)(sizeof(ending->reason) - sizeof(REASON_UNMERGED)), error.text);
}

void monitor_serve(struct monitor *monitor)
{
	int kept[SURVEY_DESCRIPTORS];
	int64_t deadline;

	while (!monitor->process.ending.at || fork_queue_is_busy(monitor))
		take_turn(monitor);
	for (deadline = now_ns() + REPLY_GRACE_NS; server_is_replying(monitor) && now_ns() < deadline;)
		take_turn(monitor);
	vcpus_await_parked(monitor);
	diag(monitor->verbosity, DIAG_DEBUG, "%s ended: %s", monitor->member.name,
	     monitor->process.ending.reason);
	if (!monitor_is_template(monitor))
		monitor_finish_devices(monitor);
	member_leave(&monitor->member, &monitor->process.ending);
	/* Clients hear of the end now, not after the kernel has taken the VM apart. */
	fd_close_others(kept, survey_list_descriptors(monitor, kept));
	close(STDERR_FILENO);
	survey_finish(monitor);
	_exit(monitor->process.ending.status);
}
