/* The init of every image: prepares the system, runs one command, and ends the VM with its status. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../kvmtool/protocol/agent_abi.h"
#include "../system/parameters.h"
#include "agent.h"
#include "command.h"
#include "ending.h"
#include "memory.h"
#include "system.h"

enum { PUBLIC = S_ISVTX | ACCESSPERMS };

struct boot_options {
	bool read_only, keep_ramfs, has_mounts;
	struct words command;
};

/* /proc does not stay, since the root may yet be replaced. */
static struct boot_options read_boot_options(void)
{
	struct boot_options options = { 0 };
	struct parameters parameters;
	bool mounted;

	mkdir("/proc", 0555);
	mounted = mount("proc", "/proc", "proc", 0, NULL) == 0;
	if (parameters_read(&parameters) < 0)
		fail("store", "the kernel's command line");
	if (mounted)
		umount("/proc");
	for (size_t i = 0; i < parameters.kernel.count; i++) {
		char *word = parameters.kernel.list[i];

		if (strcmp(word, "ro") == 0 || strcmp(word, "rw") == 0)
			options.read_only = word[1] == 'o';
		options.keep_ramfs |= strcmp(word, "rootfstype=ramfs") == 0;
		options.has_mounts |= after_prefix(word, MOUNT_PARAMETER) != NULL;
	}
	options.command = parameters.command;
	return options;
}

static void read_settings(struct settings *settings, const struct boot_options *options)
{
	if (settings_read(settings) < 0)
		fail("store", "the command");
	/* The kernel's own HOME would hide the user's. */
	if (settings->user)
		unsetenv("HOME");
	if (settings_set_environment(settings) < 0)
		fail("store", "the environment");
	if (options->command.count) {
		settings->command = options->command;
		settings->command_is_init = settings->command_is_default_shell = false;
	}
	if (!settings->command.count || !settings->cwd) {
		dprintf(STDERR_FILENO, "init: the image is incomplete; give the VM more memory with -m\n");
		end_vm(STATUS_INIT_FAILED);
	}
}

int main(void)
{
	struct boot_options options;
	struct settings settings;
	int scratch;

	if (getpid() != 1) {
		dprintf(STDERR_FILENO,
		        "init: only the kernel starts this program; end the VM with /bin/done\n");
		return STATUS_INIT_FAILED;
	}
	options = read_boot_options();
	read_settings(&settings, &options);
	scratch = memory_settle_root(options.keep_ramfs);
	mount_kernel_file_systems();
	take_console();
	memory_mount_scratch(scratch);
	memory_mount_folder("/dev/shm", PUBLIC);
	if (!make_writable(options.read_only) || settings.tmp_is_ram)
		memory_mount_folder("/tmp", PUBLIC);
	/* An init would otherwise mount one of its own, which could hide a folder of --mount. */
	if (settings.command_is_init)
		memory_mount_folder("/run", 0755);
	set_date();
	limit_shared_segments();
	admit_all_users();
	register_wali();
	raise_loopback();
	name_host(settings.keeps_host_name_file);
	name_dns_servers(settings.keeps_resolver);
	if (options.has_mounts)
		agent_mount_folders(&settings);
	if (settings.command_is_init)
		command_become_init(&settings);
	command_run(&settings);
}
