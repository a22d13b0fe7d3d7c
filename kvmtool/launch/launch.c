/*
 * `run` starts a keeper, which starts the VM, and stays as the VM's console. So it can exit with that VM's
 * status while the keeper and the clones live on.
 */
#include "launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <pty.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "client/guest.h"
#include "client/relay.h"
#include "client/sync.h"
#include "devices/share/share.h"
#include "keeper/disks.h"
#include "keeper/keeper.h"
#include "launch/daemon.h"
#include "monitor/monitor.h"

/* The VM keeps the other end open too, so that readers may come and go. */
static int open_pty(unsigned int unit, enum diag_level verbosity, int *slave)
{
	struct termios raw = { .c_cflag = B115200 | CREAD };
	char path[PATH_MAX];
	int master;

	cfmakeraw(&raw);
	if (openpty(&master, slave, path, &raw, NULL) < 0 || fcntl(master, F_SETFL, O_NONBLOCK) < 0)
		die(EXIT_FATAL, "cannot make a pty for --tty: %s; see that /dev/pts is mounted",
		    strerror(errno));
	diag(verbosity, DIAG_INFO, "Assigned terminal %u to pty %s", unit, path);
	return master;
}

static void open_files(struct run_settings *settings)
{
	struct boot_config *boot = &settings->boot;
	struct error error;

	boot->kvm = vm_open_kvm(settings->kvm_path, &error);
	if (boot->kvm < 0)
		die_of(&error);
	for (unsigned int unit = 0; unit < UART_COUNT; unit++) {
		boot->ptys[unit] = boot->pty_slaves[unit] = -1;
		if (settings->ttys & 1U << unit)
			boot->ptys[unit] = open_pty(unit, boot->verbosity, &boot->pty_slaves[unit]);
	}
}

/* The keeper holds a descriptor for each live VM. */
static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

int launch_family(const struct run_settings *settings, int home, struct error *error)
{
	const struct boot_config *boot = &settings->boot;
	struct confinement confinement = { .on = settings->confine, .account = settings->account };
	const struct host_needs devices = virtio_list_needs(&boot->virtio);
	struct cgroups cgroups;
	const struct keeper_config keeper = { .devices = &devices,
		                              .home = home,
		                              .owner = (int)settings->owner,
		                              .max_clones = settings->max_clones,
		                              .timeout_ns = settings->timeout_ns,
		                              .cgroups = &cgroups,
		                              .confinement = &confinement,
		                              .idle_vcpu = vm_open_idle_vcpu(boot->kvm) };
	int keeper_socket;

	if (settings->account.given)
		shares_set_user(&boot->virtio, settings->account.user, settings->account.group);
	if (cgroups_open(&cgroups, settings->cgroup, settings->clone_limits, error) < 0 ||
	    confinement_prepare(&confinement, &devices, boot->ram.hugetlbfs, home, cgroups.folder, error) <
	            0 ||
	    disks_begin(&devices, error) < 0 || confinement_grant_journals(&confinement, &devices, error) < 0)
		return -1;
	keeper_socket = keeper_start(&keeper, error);
	return keeper_socket < 0 || confine_vm(&confinement, error) < 0 ? -1 : keeper_socket;
}

static noreturn void start_family(const struct run_settings *settings, int home)
{
	const struct boot_config *config = &settings->boot;
	const int needed[] = {
		home,
		config->kvm,
		config->image.kernel,
		config->image.initrd,
		config->image.tree_dump,
		config->launcher,
		config->console,
		(int)settings->owner,
	};
	struct fd_list keep = { 0 };
	struct error error;
	sigset_t signals;
	int keeper_socket;

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
		fd_list_add(&keep, needed[i]);
	for (size_t i = 0; i < config->restoring_fds.count; i++)
		fd_list_add(&keep, config->restoring_fds.fds[i]);
	for (unsigned int unit = 0; unit < UART_COUNT; unit++) {
		fd_list_add(&keep, config->ptys[unit]);
		fd_list_add(&keep, config->pty_slaves[unit]);
	}
	virtio_inherit_all(&config->virtio, &keep);
	fd_list_close_others(&keep);
	if (config->daemon) {
		fd_silence(STDIN_FILENO);
		fd_silence(STDOUT_FILENO);
	}
	raise_descriptor_limit();
	signal(SIGCHLD, SIG_DFL);
	monitor_signals(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	keeper_socket = launch_family(settings, home, &error);
	if (keeper_socket < 0)
		boot_give_up(config, &error);
	boot(config, keeper_socket);
}

/* Returns our end of the launcher socket, with the relay ready. If the VM cannot start, it has said why. */
static int start(struct run_settings *settings, struct relay *relay)
{
	struct boot_config *boot = &settings->boot;
	int home = open_home_or_die(), launcher[2], console[2];
	bool on_pty = boot->ptys[0] >= 0;
	struct fd_parcel parcel;
	pid_t keeper = -1;
	char byte;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, launcher) == 0 &&
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, console) == 0)
		keeper = fork();
	if (keeper < 0)
		die(EXIT_FATAL,
		    "cannot start the VM's process: %s; raise the limits on processes and open files",
		    strerror(errno));
	if (keeper == 0) {
		boot->launcher = launcher[1];
		boot->console = on_pty ? -1 : console[1];
		start_family(settings, home);
	}
	fd_close_others((int[]){ launcher[0], console[0] }, 2);
	if (fd_receive(launcher[0], &byte, 1, &parcel, 0) != 1)
		die(EXIT_FATAL,
		    "the VM was killed while it was loading; see that the host has memory to spare");
	if (parcel.count != 1)
		exit(EXIT_FATAL);
	*relay = (struct relay){ on_pty ? launcher[0] : console[0], parcel.fds[0], .input = !on_pty,
		                 .output = !on_pty };
	return launcher[0];
}

struct mount_check {
	struct run_settings settings;
	int launcher;
};

static void *check_mounts(void *context)
{
	const struct mount_check *check = context;
	const int status = daemon_await_agent(&check->settings, check->launcher);

	if (status == EXIT_FATAL || status == EXIT_TIMEOUT)
		diag(check->settings.boot.verbosity, DIAG_WARNING, "%s",
		     status == EXIT_FATAL
		             ? OLD_AGENT_CANNOT_MOUNT
		             : "no agent has answered, and --mount needs one; use --9p with this image");
	free(context);
	return NULL;
}

/* The console cannot wait for the agent, so a thread does. It has a copy, since it may outlast the caller. */
static void check_mounts_meanwhile(const struct run_settings *settings, int launcher)
{
	struct mount_check *check = malloc(sizeof(*check));
	pthread_t thread;

	if (check)
		*check = (struct mount_check){ *settings, launcher };
	if (check && pthread_create(&thread, NULL, check_mounts, check) != 0)
		free(check);
}

/* Ctrl-C cuts the wait short, unless that is what began it: one sent to a whole group may come twice. */
static void sync_before_stop(const struct relay *relay)
{
	struct record record;
	struct error ignored;
	sigset_t interrupt;
	int home;

	if (record_read(relay->record, &record, &ignored) < 0 || !record.needs_sync ||
	    (home = home_open(&ignored)) < 0)
		return;
	sigemptyset(&interrupt);
	sigaddset(&interrupt, SIGINT);
	if (relay->signal != SIGINT)
		sigprocmask(SIG_UNBLOCK, &interrupt, NULL);
	sync_before_end(home, &record, 1);
}

static int relay_until_end(struct relay *relay, int launcher, const struct boot_config *boot)
{
	const enum diag_level verbosity = boot->verbosity;
	enum relay_end end = relay_run(relay);
	struct record record;
	struct error error;

	if (end != RELAY_VM_ENDED) {
		sync_before_stop(relay);
		send(launcher, &(uint8_t){ relay->signal }, 1, MSG_NOSIGNAL);
	}
	if (record_wait(relay->record, &record, &error) < 0)
		die_of(&error);
	if (end == RELAY_SIGNALLED)
		die_by_signal(relay->signal);
	if (boot->is_job && relay->lost_output)
		die(EXIT_FATAL, "some of the command's output was lost; send it to a file, or use lkvm exec");
	if (record.ending.status == 0)
		diag(verbosity, DIAG_INFO, "KVM session ended normally.");
	else if (strcmp(record.ending.reason, REASON_DONE) != 0 &&
	         !(boot->is_job && strstr(record.ending.reason, REASON_COMMAND_KILLED)))
		diag(verbosity, DIAG_ERROR, "%s ended: %s", record.name, record.ending.reason);
	return record.ending.status;
}

int launch(struct run_settings *settings, const char *banner)
{
	struct boot_config *boot = &settings->boot;
	char default_name[NAME_SIZE];
	struct relay relay;
	struct error error;
	sigset_t signals;
	int launcher;

	snprintf(default_name, sizeof(default_name), "guest-%d", getpid());
	if (!boot->name)
		boot->name = default_name;
	if (name_check(boot->name, &error) < 0)
		die_of(&error);
	open_files(settings);
	if (boot->ram.size > (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))
		diag(boot->verbosity, DIAG_WARNING, "the guest has more RAM than the host");
	relay_signals(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	launcher = start(settings, &relay);
	diag(boot->verbosity, DIAG_INFO, "# lkvm %s --name %s", banner, boot->name);
	if (!boot->daemon && !boot->restoring && device_option(&settings->devices, "mount")->texts.count &&
	    !device_option(&settings->devices, "no-vsock")->on && !boot->is_job)
		check_mounts_meanwhile(settings, launcher);
	if (!boot->daemon)
		return relay_until_end(&relay, launcher, boot);
	sigprocmask(SIG_UNBLOCK, &signals, NULL);
	return daemon_await_ready(settings, launcher, relay.record);
}
