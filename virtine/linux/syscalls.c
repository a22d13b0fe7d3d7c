#include "linux/syscalls.h"

#include <signal.h>
#include <sys/socket.h>

#include "base/util.h"

enum { FUNCTION_NAME_MAX = 256, ERRNO_MAX = 4095, STATUS_MASK = 0xff };

const char *syscall_name(uint32_t number)
{
	static const char names[][32] = {
#include "syscall_names.h"
	};

	if (number == VIRTINE_SYS_RETURN || number == VIRTINE_SYS_HOST)
		return number == VIRTINE_SYS_HOST ? "virtine_host" : "virtine_return";
	return number < ARRAY_SIZE(names) && *names[number] ? names[number] : NULL;
}

static long finish(struct process *process, uint64_t status)
{
	process->call.result->status = (int)(status & STATUS_MASK);
	process->call.has_ended = true;
	return 0;
}

/* This cannot return, so a bad pointer is a fault. */
static long give_answer(struct process *process, uint64_t address, uint64_t size)
{
	const struct iovec answer = { (void *)space_read(&process->space, address, size), size };
	struct virtine_result *result = process->call.result;

	if (!answer.iov_base) {
		result->address = address;
		result->signal = SIGSEGV;
		return process_fail(process, VIRTINE_FAULT,
		                    "virtine_return was given %#lx, which is not mapped", address);
	}
	if (io_capture(process, FILE_OUTPUT, &answer, 1) < 0)
		return -1;
	result->returned = (ptrdiff_t)size;
	return finish(process, 0);
}

static const struct grant *find_function(const struct policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->count; i++)
		if (policy->grants[i].given.kind == VIRTINE_FUNCTION &&
		    !strcmp(policy->grants[i].given.name, name))
			return &policy->grants[i];
	return NULL;
}

static long call_host(struct process *process, const uint64_t *a)
{
	const char *name = space_string(&process->space, a[0], FUNCTION_NAME_MAX);
	const void *input = space_read(&process->space, a[1], a[2]);
	void *answer = space_write(&process->space, a[3], a[4]);
	const struct grant *grant;
	long size;

	if (!name || !input || !answer)
		return -EFAULT;
	grant = find_function(&process->call.extra, name) ?: find_function(&process->rules->policy, name);
	if (!grant)
		return process_deny(process, "the function %s is not granted", name);
	if (!grant_use(grant, &process->call.grants_used))
		return process_deny(process, "the function %s is granted for one use", name);
	size = grant->given.function(grant->given.context, input, a[2], answer, a[4]);
	return size < -ERRNO_MAX ? -EIO : size;
}

static long serve_lifetime(struct process *process, uint32_t number, const uint64_t *a)
{
	switch (number) {
	case SYS_exit:
	case SYS_exit_group:
		return finish(process, a[0]);
	case VIRTINE_SYS_RETURN:
		return give_answer(process, a[1], a[2]);
	case VIRTINE_SYS_HOST:
		return call_host(process, a);
	/* glibc tries a local socket before it reads /etc/passwd. */
	case SYS_socket:
		return (int)a[0] == AF_UNIX ? -EAFNOSUPPORT : SYSCALL_UNKNOWN;
	case SYS_wait4:
	case SYS_waitid:
		return -ECHILD;
	case SYS_clone:
	case SYS_clone3:
	case SYS_fork:
	case SYS_vfork:
	case SYS_execve:
	case SYS_execveat:
	case SYS_pipe:
	case SYS_pipe2:
		return process_refuse(process, VIRTINE_UNSUPPORTED,
		                      "a virtine has no threads, fork or exec" NEEDS_LINUX);
	/* Libraries try these first, and do without them on an older kernel. */
	case SYS_close_range:
	case SYS_copy_file_range:
	case SYS_membarrier:
	case SYS_openat2:
	case SYS_rseq:
	case SYS_sendfile:
	case SYS_splice:
	case SYS_statx:
		return -ENOSYS;
	default:
		return SYSCALL_UNKNOWN;
	}
}

void process_serve(struct process *process)
{
	static syscall_family *const families[] = { serve_io,          serve_lifetime, serve_memory,
		                                    serve_clocks,      serve_paths,    serve_attributes,
		                                    serve_descriptors, serve_waits,    serve_identity,
		                                    serve_signals };
	struct registers *registers = process_registers(process);
	long result = SYSCALL_UNKNOWN;

	for (size_t i = 0; i < ARRAY_SIZE(families) && result == SYSCALL_UNKNOWN; i++)
		result = families[i](process, registers->rax, registers->arguments);
	if (result == SYSCALL_UNKNOWN)
		result = process_deny(process, "no policy can grant it");
	process->task.is_in_system_call = result == SYSCALL_AGAIN;
	if (result != SYSCALL_AGAIN)
		registers->rax = result;
}
