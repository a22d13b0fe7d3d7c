#include "monitor/boot.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/title.h"
#include "monitor/clone/child.h"
#include "monitor/saved/restoring.h"
#include "monitor/services.h"

static void obey_launcher(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	uint8_t signal;

	watch->events = 0;
	if (read(watch->fd, &signal, 1) != 1)
		monitor_end(monitor, EXIT_SIGNAL_BASE + SIGKILL, "its lkvm run was killed");
	else if (signal == LAUNCHER_LETS_GO)
		loop_remove(&monitor->process.loop, watch);
	else
		monitor_end_by_signal(monitor, signal);
}

void boot_give_up(const struct boot_config *config, const struct error *error)
{
	diag(DIAG_ERROR, DIAG_FATAL, "%s", error->text);
	fd_send(config->launcher, "", 1, NULL, 0);
	_exit(EXIT_FATAL);
}

/* The lock belongs to our description of the record, so `run` needs one of its own to wait on. */
static int send_record(const struct monitor *monitor, const struct boot_config *config, struct error *error)
{
	int fd = member_open_record(&monitor->member);

	if (fd < 0 || fd_send(config->launcher, "", 1, &fd, 1) < 0)
		return fail_errno(error, "cannot hand the VM to lkvm run");
	close(fd);
	return 0;
}

/* Clones outlive `run`, and must not keep its directory or its pipes in use. */
static void let_go_of_caller(const struct boot_config *config)
{
	(void)!chdir("/");
	fd_close(&(int){ config->image.kernel });
	fd_close(&(int){ config->image.initrd });
	fd_close(&(int){ config->image.tree_dump });
	fd_silence(STDIN_FILENO);
	fd_silence(STDOUT_FILENO);
	if (config->verbosity < DIAG_DEBUG || config->daemon)
		fd_silence(STDERR_FILENO);
}

static unsigned int count_host_cpus(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

struct first_vm {
	const struct boot_config *config;
	int keeper_answer; /* -1 until the keeper has been asked for a name */
	bool has_sent_record;
};

static noreturn void withdraw(struct monitor *monitor, const struct boot_config *config,
                              const struct error *error)
{
	fd_close_others((int[]){ monitor->member.keeper, config->launcher }, 2);
	member_withdraw(&monitor->member);
	boot_give_up(config, error);
}

static noreturn void give_up(struct monitor *monitor, const struct first_vm *first, const struct error *error)
{
	const struct boot_config *config = first->config;

	if (first->has_sent_record)
		child_give_up(monitor, config->launcher, -1, error);
	if (first->keeper_answer >= 0)
		withdraw(monitor, config, error);
	boot_give_up(config, error);
}

/* The keeper makes the VM's files while a restored one maps its pages. */
static int begin_to_join(struct monitor *monitor, struct first_vm *first, struct error *error)
{
	if (vcpus_prime(monitor, error) < 0)
		return -1;
	first->keeper_answer = member_join_begin(
		&monitor->member, &(struct join_request){ .name = first->config->name }, error);
	return first->keeper_answer < 0 ? -1 : 0;
}

static int finish_joining(struct monitor *monitor, void *context, struct error *error)
{
	const struct first_vm *first = context;

	title_set("lkvm: vm %s", first->config->name);
	return member_join_finish(&monitor->member, first->keeper_answer, error);
}

/* A new vCPU supplies the reset state, and the loader changes it to the kernel's entry state. */
static int load_kernel(struct monitor *monitor, void *context, struct error *error)
{
	struct first_vm *first = context;
	struct vm *vm = &monitor->vm;

	if (arch_choose_model(vm, first->config->cpu_model, error) < 0 || vm_save(vm, error) < 0 ||
	    platform_load_kernel(&monitor->machine, &first->config->image, monitor->verbosity, error) < 0 ||
	    vm_load(vm, error) < 0)
		return -1;
	return begin_to_join(monitor, first, error);
}

static int load_file(struct monitor *monitor, void *context, struct error *error)
{
	struct first_vm *first = context;
	struct restoring *restoring = first->config->restoring;

	if (plan_adopt(monitor, &restoring->plan, error) < 0 || restoring_load(monitor, restoring, error) < 0)
		return -1;
	return restoring->as_template ? 0 : begin_to_join(monitor, first, error);
}

/* The transfer may take long, so the VM has its name, and can be stopped, before it begins. */
static int load_stream(struct monitor *monitor, void *context, struct error *error)
{
	struct first_vm *first = context;
	const struct boot_config *config = first->config;

	if (plan_adopt(monitor, &config->restoring->plan, error) < 0 ||
	    begin_to_join(monitor, first, error) < 0 || finish_joining(monitor, first, error) < 0 ||
	    send_record(monitor, config, error) < 0)
		return -1;
	first->has_sent_record = true;
	let_go_of_caller(config);
	close(config->console);
	return restoring_receive(monitor, config->restoring, config->launcher, error);
}

static struct state_source choose_source(struct first_vm *first)
{
	const struct restoring *restoring = first->config->restoring;

	if (!restoring)
		return (struct state_source){ ATTACH_BOOT, load_kernel, .join = finish_joining,
			                      .context = first };
	if (restoring->is_stream)
		return (struct state_source){ ATTACH_CLONE, load_stream, .context = first };
	return (struct state_source){ ATTACH_CLONE, load_file, restoring->as_template, .join = finish_joining,
		                      .context = first };
}

/* RAM and the devices, with no state in them yet unless RAM maps a saved file. */
static int make_guest(struct monitor *monitor, const struct boot_config *config, struct error *error)
{
	struct restoring *restoring = config->restoring;
	struct ram_config ram = config->ram;

	if (restoring)
		ram = (struct ram_config){ .size = restoring->plan.ram_size,
			                   .huge_pages = restoring->plan.huge_pages };
	ram.hole_start = platform_board.ram_hole_start;
	ram.hole_end = platform_board.ram_hole_end;
	if (vm_init(&monitor->vm, config->kvm, &ram, config->cpus, error) < 0)
		return -1;
	machine_init(&monitor->machine);
	return restoring && !restoring->is_stream ? restoring_map_file(monitor, restoring, error) : 0;
}

static void start_running(struct monitor *monitor, const struct first_vm *first)
{
	const struct boot_config *config = first->config;
	struct error error;

	live_pool_set_size(monitor, config->pool);
	if (console_connect_run(monitor, config->console, config->ptys, &error) < 0 ||
	    send_record(monitor, config, &error) < 0)
		give_up(monitor, first, &error);
	if (config->restoring)
		restoring_finish(config->restoring);
	let_go_of_caller(config);
	vcpus_start(monitor);
}

/* A template has neither KVM's objects nor threads, so a child takes over from the process that has. */
static void start_template(struct monitor *monitor, const struct boot_config *config)
{
	const uint32_t saved_runs = monitor->working_set.count;
	struct child child = { .order = { .working_set = config->uses_working_sets && !saved_runs,
		                          .pool = config->pool } };
	struct error error;
	pid_t pid = fork();

	if (pid > 0)
		_exit(0);
	if (pid < 0) {
		error_set_errno(&error, "cannot fork the template");
		boot_give_up(config, &error);
	}
	restoring_finish(config->restoring);
	monitor_leave_source(monitor, &config->launcher, 1);
	child.reports = fcntl(config->launcher, F_DUPFD_CLOEXEC, 0);
	if (member_join(&monitor->member, &(struct join_request){ config->name, .is_template = true },
	                &error) < 0 ||
	    send_record(monitor, config, &error) < 0)
		withdraw(monitor, config, &error);
	let_go_of_caller(config);
	if (template_become(monitor, &child, &error) < 0)
		child_give_up(monitor, config->launcher, -1, &error);
	monitor->working_set.count = saved_runs;
	monitor->process.template.status.written_pages = working_set_written_pages(&monitor->working_set);
}

/* Serves a stop that came during the transfer. Later it would end the VM just after its source had ended. */
static int hear_early_stop(struct monitor *monitor, struct error *error)
{
	for (int turn = 0; turn < SERVER_MAX_CLIENTS && (!turn || monitor->process.server.listener.revents);
	     turn++)
		loop_turn(&monitor->process.loop, 0);
	return monitor->process.ending.at
	               ? fail(error, "'%s' was stopped while it was arriving", monitor->member.name)
	               : 0;
}

/*
 * All that can fail comes before the sender's FRAME_GO. After that this may be the only copy of the VM, so it
 * outlives its `lkvm restore`, whatever becomes of that.
 */
static void start_migrated(struct monitor *monitor, const struct first_vm *first)
{
	const struct boot_config *config = first->config;
	struct error error;

	if (hear_early_stop(monitor, &error) < 0 || incoming_await_go(&config->restoring->stream, &error) < 0)
		give_up(monitor, first, &error);
	vcpus_start(monitor);
	live_pool_set_size(monitor, config->pool);
	restoring_finish(config->restoring);
	fd_send(config->launcher, &(struct clone_report){ 0 }, sizeof(struct clone_report), NULL, 0);
	close(config->launcher);
}

void boot(const struct boot_config *config, int keeper_socket)
{
	struct monitor monitor = {
		.machine = { .vm = &monitor.vm,
		             .board = &platform_board,
		             .virtio = config->virtio,
		             .loop = &monitor.process.loop,
		             .host = &monitor_services,
		             .name = monitor.member.name },
		.host_cpus = count_host_cpus(),
		.forbids_guest_forks = config->forbids_guest_forks,
		.uses_working_sets = config->uses_working_sets,
		.ends_silently = config->is_job,
		.verbosity = config->verbosity,
		.member = { .keeper = keeper_socket },
	};
	struct first_vm first = { config, -1, false };
	const struct state_source source = choose_source(&first);
	struct watch launcher;
	struct error error;

	/* Under one lock a heap per thread gains nothing, and each would add a mapping in every clone. */
	mallopt(M_ARENA_MAX, 1);
	if (make_guest(&monitor, config, &error) < 0 || monitor_build(&monitor, &source, &error) < 0)
		give_up(&monitor, &first, &error);
	if (config->restoring && config->restoring->is_stream) {
		start_migrated(&monitor, &first);
		monitor_serve(&monitor);
	}
	if (config->restoring && source.stays_frozen)
		start_template(&monitor, config);
	else
		start_running(&monitor, &first);
	loop_add(&monitor.process.loop, &launcher, config->launcher, obey_launcher, &monitor);
	monitor_serve(&monitor);
}
