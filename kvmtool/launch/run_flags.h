#pragma once

#include <limits.h>

#include "base/options.h"
#include "confine/cgroups.h"
#include "confine/privilege.h"
#include "monitor/boot.h"
#include "protocol/control.h"

enum { DEFAULT_MAX_CLONES = 4096 };

#define DEFAULT_KVM_PATH "/dev/kvm"
#define KVM_FLAG(target)                                                                                     \
	{                                                                                                    \
		0, "dev", "FILE", "the KVM device (default " DEFAULT_KVM_PATH ")", .text = (target)          \
	}

/* The flags that `run` and `restore` share. */
/* clang-format off */
#define FAMILY_FLAGS(settings) \
	{ 0, "pool", "K", "keep K of its clones built and waiting", 0, POOL_MAX, \
	  .integer = &(settings)->given.pool }, \
	{ 0, "working-set", NULL, "map the pages that clones use ahead of time (default)", \
	  .on = &(settings)->boot.uses_working_sets }, \
	{ 0, "max-clones", "N", "the most live descendants (default 4096)", 0, CLONES_MAX, \
	  .integer = &(settings)->max_clones }, \
	{ 0, "timeout", "SECONDS", "kill each clone after this long", .text = &(settings)->given.timeout }, \
	{ 0, "cgroup", "DIR", "give each clone a cgroup of its own in this one", .text = &(settings)->cgroup }, \
	{ 0, "clone-memory", "SIZE", "with --cgroup, kill a clone that needs more memory of its own", \
	  .text = &(settings)->given.memory }, \
	{ 0, "clone-cpu", "CORES", "with --cgroup, the CPU time that a clone may take, such as 0.5", \
	  .text = &(settings)->given.cpu }, \
	{ 0, "guest-fork", NULL, "let guests fork themselves (default); --no-guest-fork forbids it", \
	  .on = &(settings)->given.guest_fork }, \
	{ 0, "owner-fd", "FD", "stop the VM and its clones when this socket's other end closes", 3, INT_MAX, \
	  .integer = &(settings)->owner }, \
	{ 0, "user", "USER[:GROUP]", "as root, run the VMs as this user", .text = &(settings)->given.user }, \
	{ 0, "confine", NULL, "seccomp and Landlock (default); --no-confine is for debugging", \
	  .on = &(settings)->confine }, \
	KVM_FLAG(&(settings)->kvm_path)
/* clang-format on */

struct run_settings {
	struct boot_config boot; /* with no descriptor opened yet, and perhaps no name or kernel path */
	const char *kvm_path;
	unsigned int ttys; /* a bit for each UART that is to have a pty */
	long max_clones;
	long owner;         /* or -1 */
	int64_t timeout_ns; /* for each clone, or 0 */
	const char *cgroup;
	struct clone_limits clone_limits;
	struct account account;
	bool confine;
	struct {
		const char *timeout, *memory, *cpu, *user;
		long pool;
		bool guest_fork;
	} given;                  /* for family_flags_finish() */
	bool ram_may_grow;        /* to fit the initrd, since no size was given */
	int64_t ready_timeout_ns; /* with boot.daemon */

	struct device_options devices;
	const char *sandbox_script;
	char **command; /* what `sandbox` is to run, ended by NULL; or NULL */
};

/* Call one before FAMILY_FLAGS are parsed, and one after. The second exits on a bad flag. */
void family_flags_begin(struct run_settings *settings);
void family_flags_finish(struct run_settings *settings, const struct syntax *syntax);

/* Exits on a bad flag. */
void run_flags_parse(struct run_settings *settings, int argc, char **argv);

/* Makes the devices that the flags ask for, and opens their files. Exits on a failure. */
void run_devices_create(struct run_settings *settings);
