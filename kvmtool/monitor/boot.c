#include "monitor/boot.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "monitor/clone/child.h"
#include "monitor/monitor.h"
#include "monitor/saved/restoring.h"

static void obey_owner(struct vm *vm, struct watch *watch)
{
	uint8_t signal;

	watch->events = 0;
	if (read(watch->fd, &signal, 1) != 1)
		vm_end(vm, EXIT_SIGNAL_BASE + SIGKILL, "its lkvm run was killed");
	else if (signal == OWNER_LETS_GO)
		loop_remove(&vm->loop, watch);
	else
		vm_end_by_signal(vm, signal);
}

void boot_give_up(const struct boot_config *config, const struct error *error)
{
	diag(DIAG_ERROR, DIAG_FATAL, "%s", error->text);
	fd_send(config->owner, "", 1, NULL, 0);
	_exit(EXIT_FATAL);
}

/* The lock belongs to our description of the record, so `run` needs one of its own to wait on. */
static int send_record(const struct vm *vm, const struct boot_config *config, struct error *error)
{
	int fd = member_open_record(&vm->member);

	if (fd < 0 || fd_send(config->owner, "", 1, &fd, 1) < 0)
		return fail_errno(error, "cannot hand the VM to lkvm run");
	close(fd);
	return 0;
}

/* A new vCPU supplies the reset state, and the loader changes it to the kernel's entry state. */
static int make_guest_state(struct vm *vm, const struct boot_config *config, struct error *error)
{
	if (ram_create(&vm->ram, &config->ram, error) < 0 || vm_create(vm, error) < 0 ||
	    machine_probe(vm, config->cpu_model, error) < 0 || vm_save(vm, error) < 0 ||
	    loader_load(vm, &config->image, error) < 0)
		return -1;
	return vm_load(vm, error);
}

static int build(struct vm *vm, const struct boot_config *config, struct error *error)
{
	vm->vcpus = calloc(vm->vcpu_count, sizeof(*vm->vcpus));
	if (!vm->vcpus)
		return fail_errno(error, "cannot allocate the vCPUs");
	return config->restoring ? restoring_build(vm, config->restoring, error)
	                         : make_guest_state(vm, config, error);
}

/* The keeper makes the VM's files while a restored one maps its pages. */
static int join_family(struct vm *vm, const char *name, struct error *error)
{
	int pending = member_join_begin(&vm->member, name, 0, false, error);

	working_set_map(vm);
	return pending < 0 ? -1 : member_join_finish(&vm->member, pending, error);
}

/* Clones outlive `run`, and must not keep its directory or its pipes in use. */
static void let_go_of_caller(const struct boot_config *config)
{
	(void)!chdir("/");
	fd_close(&(int){ config->image.kernel });
	fd_close(&(int){ config->image.initrd });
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

static noreturn void withdraw(struct vm *vm, const struct boot_config *config, const struct error *error)
{
	fd_close_others((int[]){ vm->member.keeper, config->owner }, 2);
	member_withdraw(&vm->member);
	boot_give_up(config, error);
}

static void start_running(struct vm *vm, const struct boot_config *config)
{
	enum attach_reason reason = config->restoring ? ATTACH_CLONE : ATTACH_BOOT;
	struct error error;

	if (vcpus_prime(vm, &error) < 0 || join_family(vm, config->name, &error) < 0 ||
	    vm_attach(vm, reason, &error) < 0 || vm_open(vm, reason, &error) < 0 ||
	    console_connect_run(vm, config->console, config->ptys, &error) < 0 ||
	    send_record(vm, config, &error) < 0)
		withdraw(vm, config, &error);
	if (config->restoring)
		restoring_finish(config->restoring);
	let_go_of_caller(config);
	vcpus_start(vm);
}

/* A template has neither KVM's objects nor threads, so a child takes over from the process that has. */
static void start_template(struct vm *vm, const struct boot_config *config)
{
	const struct working_set *set = &config->restoring->working_set;
	struct child child = { .order = { .working_set = !set->count, .pool = config->restoring->pool } };
	struct error error;
	pid_t pid = fork();

	if (pid > 0)
		_exit(0);
	if (pid < 0) {
		error_set_errno(&error, "cannot fork the template");
		boot_give_up(config, &error);
	}
	restoring_finish(config->restoring);
	child_leave_source(vm, &config->owner, 1);
	child.reports = fcntl(config->owner, F_DUPFD_CLOEXEC, 0);
	if (member_join_as_template(&vm->member, config->name, &error) < 0 ||
	    send_record(vm, config, &error) < 0)
		withdraw(vm, config, &error);
	let_go_of_caller(config);
	if (template_become(vm, &child, &error) < 0)
		child_give_up(vm, config->owner, -1, &error);
	vm->working_set.count = set->count;
	vm->template.status.written_pages = working_set_written_pages(set);
}

/* A stop that has waited for the transfer would otherwise be obeyed just after the source has ended. */
static int hear_early_stop(struct vm *vm, struct error *error)
{
	for (int turn = 0; turn < SERVER_MAX_CLIENTS && (!turn || vm->server.listener.revents); turn++)
		loop_turn(vm, 0);
	return vm->ending.at ? fail(error, "'%s' was stopped while it was arriving", vm->member.name) : 0;
}

/*
 * All that can fail comes before the word to run. After that this may be the only copy of the VM, so it
 * outlives its owner, whatever becomes of that.
 */
static void start_migrated(struct vm *vm, const struct boot_config *config)
{
	struct error error;

	if (join_family(vm, config->name, &error) < 0 || send_record(vm, config, &error) < 0)
		withdraw(vm, config, &error);
	let_go_of_caller(config);
	close(config->console);
	if (restoring_receive(vm, config->restoring, config->owner, &error) < 0 ||
	    vm_attach(vm, ATTACH_CLONE, &error) < 0 || vm_open(vm, ATTACH_CLONE, &error) < 0 ||
	    hear_early_stop(vm, &error) < 0 || incoming_await_go(&config->restoring->stream, &error) < 0)
		child_give_up(vm, config->owner, -1, &error);
	vcpus_start(vm);
	restoring_finish(config->restoring);
	fd_send(config->owner, &(struct clone_report){ 0 }, sizeof(struct clone_report), NULL, 0);
	close(config->owner);
}

void boot(const struct boot_config *config, int keeper_socket)
{
	struct vm vm = {
		.devices.fork_port.ends_silently = config->is_job,
		.devices.fork_port.forbids_forks = config->forbids_guest_forks,
		.virtio = config->virtio,
		.vcpu_count = config->cpus,
		.kvm = config->kvm,
		.run_size = ioctl(config->kvm, KVM_GET_VCPU_MMAP_SIZE, 0),
		.host_cpus = count_host_cpus(),
		.limits_clone_memory = config->limits_clone_memory,
		.verbosity = config->verbosity,
		.member = { .keeper = keeper_socket },
	};
	struct watch owner;
	struct error error;

	/* The VM's lock leaves no use for a heap per thread, and such a heap grows by a mapping in each
	 * clone. */
	mallopt(M_ARENA_MAX, 1);
	if (build(&vm, config, &error) < 0)
		boot_give_up(config, &error);
	if (config->restoring && config->restoring->is_stream) {
		start_migrated(&vm, config);
		vm_serve(&vm);
	}
	if (config->restoring && config->restoring->as_template)
		start_template(&vm, config);
	else
		start_running(&vm, config);
	loop_add(&vm.loop, &owner, config->owner, obey_owner);
	vm_serve(&vm);
}
