#include "vm/boot.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "vm/vm.h"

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
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", vm->member.record);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fd_send(config->owner, "", 1, &fd, 1) < 0)
		return fail_errno(error, "cannot hand the VM to lkvm run");
	close(fd);
	return 0;
}

/* A new vCPU supplies the reset state, and the loader changes it to the kernel's entry state. */
static int make_guest_state(struct vm *vm, const struct boot_config *config, struct error *error)
{
	vm->vcpus = calloc(vm->vcpu_count, sizeof(*vm->vcpus));
	if (!vm->vcpus)
		return fail_errno(error, "cannot allocate the vCPUs");
	if (ram_create(&vm->ram, &config->ram, error) < 0 || vm_create(vm, error) < 0 ||
	    machine_probe(vm, error) < 0 || vm_save(vm, error) < 0)
		return -1;
	return loader_load(vm, &config->image, error);
}

static int join_family(struct vm *vm, const char *name, struct error *error)
{
	int pending = member_join_begin(&vm->member, name, 0, error);

	return pending < 0 ? -1 : member_join_finish(&vm->member, pending, error);
}

/* Clones outlive `run`, and must not keep its directory or its pipes in use. */
static void let_go_of_caller(const struct boot_config *config)
{
	(void)!chdir("/");
	close(config->image.kernel);
	if (config->image.initrd >= 0)
		close(config->image.initrd);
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

void boot(const struct boot_config *config, int line)
{
	struct vm vm = {
		.devices.fork_port.ends_silently = config->is_job,
		.devices.fork_port.forbids_forks = config->forbids_guest_forks,
		.virtio = config->virtio,
		.vcpu_count = config->cpus,
		.kvm = config->kvm,
		.run_size = ioctl(config->kvm, KVM_GET_VCPU_MMAP_SIZE, 0),
		.host_cpus = count_host_cpus(),
		.verbosity = config->verbosity,
		.member = { .line = line },
	};
	struct watch owner;
	struct error error;

	if (make_guest_state(&vm, config, &error) < 0 || vm_load(&vm, &error) < 0)
		boot_give_up(config, &error);
	if (join_family(&vm, config->name, &error) < 0 || vm_attach(&vm, ATTACH_BOOT, &error) < 0 ||
	    vm_open(&vm, ATTACH_BOOT, &error) < 0 ||
	    console_connect_run(&vm, config->console, config->ptys, &error) < 0 ||
	    send_record(&vm, config, &error) < 0) {
		fd_close_others((int[]){ line, config->owner }, 2);
		member_withdraw(&vm.member);
		boot_give_up(config, &error);
	}
	loop_add(&vm.loop, &owner, config->owner, obey_owner);
	let_go_of_caller(config);
	vcpus_start(&vm);
	vm_serve(&vm);
}
