/*
 * `run` starts a keeper, which starts the VM, and stays as the VM's console. So it can exit with that VM's
 * status while the keeper and the clones live on.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pty.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/installed.h"
#include "base/util.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/relay.h"
#include "cli/run_flags.h"
#include "family/keeper.h"
#include "vm/vm.h"

static const char *find_kernel(char path[PATH_MAX])
{
	static const char *const nearby[] = { "./bzImage", "arch/x86/boot/bzImage",
		                              "../../arch/x86/boot/bzImage" };
	static const char *const hosts[] = { "vmlinuz", "bzImage" };
	struct utsname host;
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(nearby); i++)
		if (access(nearby[i], R_OK) == 0)
			return nearby[i];
	if (installed_path("guest/bzImage", path, &error) == 0)
		return path;
	uname(&host);
	for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
		snprintf(path, PATH_MAX, "/boot/%s-%s", hosts[i], host.release);
		if (access(path, R_OK) == 0)
			return path;
	}
	die(EXIT_NO_KERNEL, "no kernel was found here, beside lkvm or in /boot; name one with -k");
}

/* A bare name that no file has, such as "python", means the image that comes with lkvm. */
static const char *find_initrd(const char *given, char path[PATH_MAX])
{
	char name[NAME_MAX];
	struct error error;
	struct stat file;

	if (strchr(given, '/') || (stat(given, &file) == 0 && !S_ISDIR(file.st_mode)))
		return given;
	snprintf(name, sizeof(name), "guest/%s.cpio", given);
	return installed_path(name, path, &error) == 0 ? path : given;
}

/* Linux holds the archive while it unpacks it, into a tmpfs that may take half of the rest. */
static void fit_ram_to_initrd(struct boot_config *boot)
{
	struct stat file;

	if (fstat(boot->image.initrd, &file) == 0)
		boot->ram.size =
			MAX(boot->ram.size, roundup(3 * (uint64_t)file.st_size + 64 * MIB, 128 * MIB));
}

static int open_image(const char *path, const char *kind, char flag)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat file;

	if (fd < 0 && errno == EMFILE)
		die(EXIT_FATAL, "cannot open the %s %s; raise the limit on open files (ulimit -n)", kind,
		    path);
	if (fd < 0 || fstat(fd, &file) < 0)
		die(EXIT_FATAL, "cannot open the %s %s: %s; check the path given to -%c", kind, path,
		    strerror(errno), flag);
	if (!S_ISREG(file.st_mode) || !file.st_size)
		die(EXIT_FATAL, "the %s %s is %s; give -%c a whole file", kind, path,
		    S_ISREG(file.st_mode) ? "empty" : "not a regular file", flag);
	return fd;
}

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
	struct boot_image *image = &boot->image;
	struct error error;

	image->kernel = open_image(image->kernel_path, "kernel", 'k');
	image->initrd = image->initrd_path ? open_image(image->initrd_path, "initrd", 'i') : -1;
	boot->kvm = machine_open_kvm(settings->kvm_path, &error);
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

static noreturn void start_family(const struct run_settings *settings, int home)
{
	const struct boot_config *config = &settings->boot;
	struct keeper_config keeper = { .home = home,
		                        .max_clones = settings->max_clones,
		                        .devices = &config->virtio };
	const int needed[] = {
		home, config->kvm, config->image.kernel, config->image.initrd, config->owner, config->console,
	};
	struct fd_list keep = { 0 };
	struct error error;
	sigset_t signals;
	int line;

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++)
		fd_list_add(&keep, needed[i]);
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
	vm_signals(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	keeper.anchor = machine_open_anchor(config->kvm);
	line = keeper_start(&keeper, &error);
	if (line < 0)
		boot_give_up(config, &error);
	boot(config, line);
}

/* Returns our end of the owner socket, with the relay ready. If the VM cannot start, it has said why. */
static int launch(struct run_settings *settings, struct relay *relay)
{
	struct boot_config *boot = &settings->boot;
	int home = open_home_or_die(), owner[2], console[2];
	bool on_pty = boot->ptys[0] >= 0;
	struct fd_parcel parcel;
	pid_t keeper = -1;
	char byte;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, owner) == 0 &&
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, console) == 0)
		keeper = fork();
	if (keeper < 0)
		die(EXIT_FATAL,
		    "cannot start the VM's process: %s; raise the limits on processes and open files",
		    strerror(errno));
	if (keeper == 0) {
		boot->owner = owner[1];
		boot->console = on_pty ? -1 : console[1];
		start_family(settings, home);
	}
	fd_close_others((int[]){ owner[0], console[0] }, 2);
	if (fd_receive(owner[0], &byte, 1, &parcel, 0) != 1)
		die(EXIT_FATAL,
		    "the VM was killed while it was loading; see that the host has memory to spare");
	if (parcel.count != 1)
		exit(EXIT_FATAL);
	*relay = (struct relay){ on_pty ? owner[0] : console[0], parcel.fds[0], .input = !on_pty,
		                 .output = !on_pty };
	return owner[0];
}

static int see_it_through(struct relay *relay, int owner, const struct boot_config *boot)
{
	const enum diag_level verbosity = boot->verbosity;
	enum relay_end end = relay_run(relay);
	struct record record;
	struct error error;

	if (end != RELAY_VM_ENDED)
		send(owner, &(uint8_t){ relay->signal }, 1, MSG_NOSIGNAL);
	if (record_wait(relay->record, &record, &error) < 0)
		die_of(&error);
	if (end == RELAY_SIGNALLED)
		die_by_signal(relay->signal);
	if (boot->is_job && relay->lost_output)
		die(EXIT_FATAL, "some of the command's output was lost; send it to a file, or use lkvm exec");
	if (record.ending.status == 0)
		diag(verbosity, DIAG_INFO, "KVM session ended normally.");
	else if (strcmp(record.ending.reason, REASON_DONE) != 0)
		diag(verbosity, DIAG_ERROR, "%s ended: %s", record.name, record.ending.reason);
	return record.ending.status;
}

int run_vm(struct run_settings *settings)
{
	char default_name[NAME_SIZE], default_kernel[PATH_MAX], initrd[PATH_MAX];
	struct boot_config *boot = &settings->boot;
	struct relay relay;
	struct error error;
	sigset_t signals;
	int owner;

	if (boot->daemon && settings->command)
		die(EXIT_USAGE,
		    "--daemon would lose the command's status; use lkvm run --daemon, then lkvm exec");
	run_devices_create(settings);
	snprintf(default_name, sizeof(default_name), "guest-%d", getpid());
	if (!boot->name)
		boot->name = default_name;
	if (name_check(boot->name, &error) < 0)
		die_of(&error);
	if (!boot->image.kernel_path)
		boot->image.kernel_path = find_kernel(default_kernel);
	if (boot->image.initrd_path)
		boot->image.initrd_path = find_initrd(boot->image.initrd_path, initrd);
	open_files(settings);
	if (settings->ram_may_grow)
		fit_ram_to_initrd(boot);
	if (boot->ram.size > (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))
		diag(boot->verbosity, DIAG_WARNING, "the guest has more RAM than the host");
	relay_signals(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	owner = launch(settings, &relay);
	diag(boot->verbosity, DIAG_INFO, "# lkvm run -k %s -m %" PRIu64 " -c %u --name %s",
	     boot->image.kernel_path, boot->ram.size / MIB, boot->cpus, boot->name);
	if (!boot->daemon)
		return see_it_through(&relay, owner, boot);
	sigprocmask(SIG_UNBLOCK, &signals, NULL);
	return daemon_see_off(settings, owner, relay.record);
}

int command_run(int argc, char **argv)
{
	struct run_settings settings;

	run_flags_parse(&settings, argc, argv);
	return run_vm(&settings);
}
