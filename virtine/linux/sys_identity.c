/* What a program asks about itself and its machine. It is root, alone on one CPU, and learns nothing of the
 * host. */
#include <asm/prctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/util.h"
#include "linux/syscalls.h"

#define USER_ADDRESSES (UINT64_C(1) << 47)

static long set_base(struct process *process, int request, uint64_t address)
{
	struct registers *registers = process_registers(process);
	uint64_t *base =
		request == ARCH_SET_FS || request == ARCH_GET_FS ? &registers->fs_base : &registers->gs_base;

	if (request == ARCH_GET_FS || request == ARCH_GET_GS)
		return process_put(process, address, base, sizeof(*base));
	if (request != ARCH_SET_FS && request != ARCH_SET_GS)
		return -EINVAL;
	if (address >= USER_ADDRESSES)
		return -EPERM;
	*base = address;
	return 0;
}

static long use_name(struct process *process, int request, uint64_t address)
{
	struct task *task = &process->task;
	const char *name = space_string(&process->space, address, PATH_MAX);

	if (request == PR_GET_NAME)
		return process_put(process, address, task->name, sizeof(task->name));
	if (request != PR_SET_NAME || !name)
		return -EINVAL;
	copy_text(task->name, name);
	return 0;
}

static long get_limit(struct process *process, int resource, uint64_t address)
{
	rlim_t most = RLIM_INFINITY;

	if (resource == RLIMIT_STACK)
		most = process->space.end - process->task.stack_start;
	else if (resource == RLIMIT_NOFILE)
		most = FILES_MAX;
	else if (resource == RLIMIT_AS || resource == RLIMIT_DATA)
		most = process->rules->memory;
	return process_put(process, address, &(struct rlimit){ most, most }, sizeof(struct rlimit));
}

static long describe_machine(struct process *process, uint32_t number, uint64_t address)
{
	static const struct utsname names = { "Linux", "virtine", "6.1.0", "#1", "x86_64", "" };
	struct sysinfo machine;

	if (number == SYS_uname)
		return process_put(process, address, &names, sizeof(names));
	memset(&machine, 0, sizeof(machine));
	machine.totalram = machine.freeram = process->rules->memory;
	machine.procs = machine.mem_unit = 1;
	return process_put(process, address, &machine, sizeof(machine));
}

long serve_identity(struct process *process, uint32_t number, const uint64_t *a)
{
	const uint32_t umask = process->task.umask;

	switch (number) {
	case SYS_arch_prctl:
		return set_base(process, (int)a[0], a[1]);
	case SYS_getpid:
	case SYS_gettid:
	case SYS_getpgrp:
	case SYS_getpgid:
	case SYS_set_tid_address:
		return PROCESS_ID;
	case SYS_getppid:
		return PROCESS_ID - 1;
	case SYS_getuid:
	case SYS_geteuid:
	case SYS_getgid:
	case SYS_getegid:
	case SYS_getgroups:
	case SYS_sched_yield:
	case SYS_set_robust_list:
		return 0;
	case SYS_setuid:
	case SYS_setgid:
		return (uint32_t)a[0] ? -EPERM : 0;
	case SYS_prctl:
		return use_name(process, (int)a[0], a[1]);
	case SYS_umask:
		process->task.umask = a[0] & ACCESSPERMS;
		return umask;
	case SYS_getrlimit:
		return get_limit(process, (int)a[0], a[1]);
	case SYS_prlimit64:
		return a[2] ? -EPERM : get_limit(process, (int)a[1], a[3]);
	case SYS_setrlimit:
		return -EPERM;
	case SYS_sched_getaffinity:
		if ((uint32_t)a[1] < sizeof(uint64_t))
			return -EINVAL;
		return process_put(process, a[2], &(uint64_t){ 1 }, sizeof(uint64_t))
		               ?: (long)sizeof(uint64_t);
	case SYS_getcpu:
		return (a[0] ? process_put(process, a[0], &(uint32_t){ 0 }, sizeof(uint32_t)) : 0)
		               ?: (a[1] ? process_put(process, a[1], &(uint32_t){ 0 }, sizeof(uint32_t)) : 0);
	case SYS_uname:
	case SYS_sysinfo:
		return describe_machine(process, number, a[0]);
	default:
		return SYSCALL_UNKNOWN;
	}
}
