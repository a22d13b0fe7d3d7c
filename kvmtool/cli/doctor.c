#include <errno.h>
#include <grp.h>
#include <linux/kvm.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/installed.h"
#include "base/util.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/doctor_test.h"
#include "cli/findings.h"
#include "client/checks.h"
#include "client/control.h"
#include "confine/landlock.h"
#include "core/vm.h"
#include "launch/run_flags.h"

#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage/enabled"

/* A clone with one vCPU has its loop's thread, the vCPU's and one of KVM's. */
enum { TASKS_NEEDED = 3 * DEFAULT_MAX_CLONES, FILES_NEEDED = DEFAULT_MAX_CLONES + 64 };

struct setting {
	char text[128]; /* empty if the file cannot be read */
};

static struct setting read_setting(const char *path)
{
	struct setting setting = { "" };
	FILE *file = fopen(path, "re");

	if (file && fgets(setting.text, sizeof(setting.text), file))
		setting.text[strcspn(setting.text, "\n")] = '\0';
	if (file)
		fclose(file);
	return setting;
}

/* A static program has no name service, so it reads the file. */
static const char *remedy_for_no_access(const char *path, char *text, size_t size)
{
	FILE *groups = fopen("/etc/group", "re");
	const struct group *group;
	struct stat device;

	snprintf(text, size, "sudo setfacl -m u:%u:rw on the device, which lasts until the next boot",
	         getuid());
	if (!groups)
		return text;
	if (stat(path, &device) == 0 && device.st_gid && device.st_mode & S_IWGRP)
		while ((group = fgetgrent(groups)))
			if (group->gr_gid == device.st_gid)
				snprintf(text, size, "sudo usermod -aG %s \"$USER\", and log in again",
				         group->gr_name);
	fclose(groups);
	return text;
}

static enum verdict check_kvm(const char *path)
{
	struct error error;
	char remedy[160];
	int kvm, vm, code;

	if (access(path, R_OK | W_OK) < 0) {
		code = errno;
		return say(FAILURE, "KVM",
		           code == EACCES ? remedy_for_no_access(path, remedy, sizeof(remedy))
		                          : arch_describe_host().kvm_remedy,
		           "cannot use %s: %s", path, strerror(code));
	}
	kvm = vm_open_kvm(path, &error);
	if (kvm < 0)
		return say(FAILURE, "KVM", NULL, "%s", error.text);
	vm = (int)TEMP_FAILURE_RETRY(ioctl(kvm, KVM_CREATE_VM, arch_vm_type(0)));
	if (vm < 0)
		return say(FAILURE, "KVM", "end any other hypervisor, such as VirtualBox, and see dmesg",
		           "%s cannot make a VM: %s", path, strerror(errno));
	if (arch_add_irqchip(vm) < 0)
		return say(FAILURE, "KVM", "on arm64, use a host with a GICv3 or later",
		           "%s cannot give a VM its interrupt controller: %s", path, strerror(errno));
	close(vm);
	close(kvm);
	return say(GOOD, "KVM", NULL, "%s makes VMs", path);
}

static void check_nested_paging(void)
{
	struct setting intel = read_setting("/sys/module/kvm_intel/parameters/ept");
	struct setting amd = read_setting("/sys/module/kvm_amd/parameters/npt");
	const char *value = *intel.text ? intel.text : amd.text;
	bool on = *value == 'Y' || *value == '1';

	if (*value)
		say(on ? GOOD : WARNING, "nested paging", "load kvm_intel with ept=1, or kvm_amd with npt=1",
		    "%s", on ? "on" : "off, so a new clone runs slowly");
}

static void check_huge_pages(void)
{
	struct setting setting = read_setting(HUGE_PAGES);

	if (!*setting.text)
		say(WARNING, "huge pages",
		    "use a kernel with CONFIG_TRANSPARENT_HUGEPAGE, or run --hugetlbfs",
		    "this host has no transparent ones, so forks are far slower");
	else if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
		say(WARNING, "huge pages", "start lkvm from a process that has not used PR_SET_THP_DISABLE",
		    "off for this process, so forks are far slower");
	else if (strstr(setting.text, "[never]"))
		say(WARNING, "huge pages", "echo madvise | sudo tee " HUGE_PAGES,
		    "off, so forks are far slower");
	else
		say(GOOD, "huge pages", NULL, "%s", setting.text);
}

static void check_limit(const char *topic, rlim_t limit, rlim_t needed, const char *remedy)
{
	if (limit == RLIM_INFINITY)
		say(GOOD, topic, NULL, "no limit");
	else if (limit >= needed)
		say(GOOD, topic, NULL, "%lu", limit);
	else
		say(WARNING, topic, remedy, "%lu, but %d clones need %lu", limit, DEFAULT_MAX_CLONES, needed);
}

static rlim_t read_limit(const char *path)
{
	rlim_t limit = strtoul(read_setting(path).text, NULL, 10);

	return limit ? limit : RLIM_INFINITY;
}

/* A group's limit binds all those under it. */
static rlim_t cgroup_task_limit(void)
{
	FILE *file = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX], path[PATH_MAX + 32];
	rlim_t least = RLIM_INFINITY;

	while (file && fgets(line, sizeof(line), file)) {
		if (strncmp(line, "0::/", 4) != 0)
			continue;
		for (char *end = strchrnul(line, '\n'); end; end = strrchr(line, '/')) {
			rlim_t limit;

			*end = '\0';
			snprintf(path, sizeof(path), "/sys/fs/cgroup%s/pids.max", line + 3);
			limit = read_limit(path);
			least = MIN(least, limit);
		}
	}
	if (file)
		fclose(file);
	return least;
}

static void check_limits(void)
{
	rlim_t pids = read_limit("/proc/sys/kernel/pid_max"),
	       threads = read_limit("/proc/sys/kernel/threads-max");
	struct rlimit files, tasks, memory;

	getrlimit(RLIMIT_NOFILE, &files);
	getrlimit(RLIMIT_NPROC, &tasks);
	getrlimit(RLIMIT_AS, &memory);
	check_limit("open files", files.rlim_max, FILES_NEEDED,
	            "raise nofile in /etc/security/limits.conf, or LimitNOFILE in a service");
	check_limit("user tasks", tasks.rlim_cur, TASKS_NEEDED,
	            "raise ulimit -u, or nproc in /etc/security/limits.conf");
	check_limit("cgroup tasks", cgroup_task_limit(), TASKS_NEEDED,
	            "raise systemd's TasksMax, or the container's limit on pids");
	check_limit("host tasks", MIN(pids, threads), TASKS_NEEDED,
	            "raise kernel.pid_max and kernel.threads-max with sysctl");
	if (memory.rlim_cur != RLIM_INFINITY)
		say(WARNING, "memory", "ulimit -v unlimited", "a VM can map only %lu MiB",
		    memory.rlim_cur / MIB);
	else if (*read_setting("/proc/sys/vm/overcommit_memory").text == '2')
		say(WARNING, "memory", "sudo sysctl vm.overcommit_memory=0",
		    "overcommit is off, so each clone is charged for all its RAM");
	else
		say(GOOD, "memory", NULL, "clones are charged only for what they write");
}

/* libseccomp's third level is the first that can kill a whole process. */
static enum verdict check_seccomp(void)
{
	if (seccomp_api_get() >= 3)
		return say(GOOD, "seccomp", NULL, "VMs are limited to the calls that they need");
	return say(FAILURE, "seccomp",
	           "use a kernel with CONFIG_SECCOMP_FILTER, or trusted guests with --no-confine",
	           "this host has no filters");
}

static void check_landlock(void)
{
	const int version = landlock_version();

	if (!version)
		say(WARNING, "Landlock",
		    "add landlock to the kernel's lsm= list, and let a container make its calls",
		    "off, so a VM's process can open all its user's files");
	else if (version < LANDLOCK_WITH_SCOPES)
		say(WARNING, "Landlock", "use Linux 6.12 or later, or give the VMs a user of their own",
		    "version %d limits files, but not signals", version);
	else
		say(GOOD, "Landlock", NULL, "version %d limits files and signals", version);
}

static void check_cgroups(void)
{
	struct setting offered = read_setting("/sys/fs/cgroup/cgroup.controllers");
	bool memory = false, cpu = false;

	for (char *rest = offered.text, *name; (name = strsep(&rest, " "));) {
		memory |= !strcmp(name, "memory");
		cpu |= !strcmp(name, "cpu");
	}
	if (memory && cpu)
		say(GOOD, "cgroups", NULL, "--cgroup can limit memory and CPU");
	else
		say(WARNING, "cgroups", "mount cgroup2 there, with no controller left in version 1",
		    "/sys/fs/cgroup has no %s controller for --cgroup", memory ? "cpu" : "memory");
}

struct census {
	int home;
	unsigned int unkept;
};

static void count_if_unkept(const char *name, void *context)
{
	struct census *census = context;
	struct client client;
	struct error ignored;

	if (client_open(&client, census->home, name, 0, &ignored) == 0 && !check_keeper_lives(client.fd))
		census->unkept++;
	client_close(&client);
}

static void check_keepers(int home)
{
	struct census census = { home, 0 };
	struct error ignored;

	client_scan(home, count_if_unkept, &census, &ignored);
	if (census.unkept)
		say(WARNING, "keepers", "lkvm list marks them; stop them, or save and restore them",
		    "%u live VMs have lost their keeper, so they cannot fork and have no timeout",
		    census.unkept);
}

/* What a bug report needs to say of the host. */
static void describe_host(void)
{
	struct utsname host;

	uname(&host);
	say(GOOD, "host", NULL, "lkvm " LKVM_VERSION ", Linux %s, %s, %ld CPUs, clock %s", host.release,
	    arch_describe_host().name, sysconf(_SC_NPROCESSORS_ONLN),
	    read_setting("/sys/devices/system/clocksource/clocksource0/current_clocksource").text);
}

static enum verdict check_home(void)
{
	struct error error;
	int home = home_open(&error);

	if (home < 0)
		return say(FAILURE, "state", NULL, "%s", error.text);
	if (faccessat(home, ".", R_OK | W_OK | X_OK, 0) < 0)
		return say(FAILURE, "state",
		           "make it yours with chown and chmod, or set HOME to another folder",
		           "cannot write to $HOME/.lkvm: %s", strerror(errno));
	check_keepers(home);
	close(home);
	return say(GOOD, "state", NULL, "%s/.lkvm", getenv("HOME"));
}

static void check_installation(void)
{
	const char *const names[] = { platform_kernel.installed,
		                      "guest/base.cpio",
		                      "guest/python.cpio",
		                      "guest/init",
		                      "guest/rootfs-init",
		                      "guest/build-step",
		                      "lkvm-image",
		                      "lkvm-nat",
		                      "lkvm-serve" };
	char path[PATH_MAX];
	struct error error;
	bool whole = true;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (installed_path(names[i], path, &error) == 0)
			continue;
		say(WARNING, "files", "install again, or in a checkout run make install-inputs",
		    "%s is not beside lkvm", names[i]);
		whole = false;
	}
	if (whole)
		say(GOOD, "files", NULL, "%.*s", (int)(strrchr(path, '/') - path), path);
}

int command_doctor(int argc, char **argv)
{
	const char *device = DEFAULT_KVM_PATH;
	bool test = false, failed;
	const struct flag flags[] = {
		KVM_FLAG(&device),
		{ 0, "test", NULL, "also boot, fork, reset and restore a guest, and time that", .on = &test },
		{ 0 },
	};
	const struct syntax syntax = { "doctor", "[--dev FILE] [--test]", flags, NULL };

	options_parse(&syntax, argc, argv);
	failed = check_kvm(device) == FAILURE;
	check_nested_paging();
	check_huge_pages();
	check_limits();
	failed |= check_seccomp() == FAILURE;
	check_landlock();
	check_cgroups();
	failed |= check_home() == FAILURE;
	check_installation();
	if (test)
		describe_host();
	if (test && !failed)
		failed = !doctor_test(device);
	return failed ? EXIT_FATAL : 0;
}
