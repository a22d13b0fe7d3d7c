#include "linux/process.h"

#include <stdarg.h>

#include "base/diag.h"
#include "base/util.h"
#include "linux/syscalls.h"

void result_clear(struct virtine_result *result)
{
	memset(result, 0, offsetof(struct virtine_result, message) + 1);
	result->system_call = -1;
	result->returned = -1;
	result->vm = NULL;
}

void result_set_error(struct virtine_result *result, enum virtine_error error, const char *message)
{
	result->error = error;
	copy_text(result->message, message);
	text_make_printable(result->message);
}

int process_begin(struct process *process, const void *input, size_t size, const struct virtine_policy *extra,
                  struct virtine_result *result, struct error *error)
{
	struct call *call = &process->call;

	*call = (struct call){ .result = result, .input = input, .input_size = size };
	if (!extra)
		return 0;
	if (policy_prepare(&call->extra, extra, process->rules->directory, POLICY_GRANTS, error) < 0)
		return -1;
	return files_grant(&process->task.files, &call->extra, error);
}

void process_rewind(struct process *process, const struct task *saved)
{
	files_close_own(&process->task.files);
	policy_destroy(&process->call.extra);
	memcpy(&process->task, saved,
	       offsetof(struct task, files.open) + saved->files.used * sizeof(struct file));
	files_disown(&process->task.files);
}

void process_destroy(struct process *process)
{
	files_close_own(&process->task.files);
	policy_destroy(&process->call.extra);
	space_destroy(&process->space);
}

static void end_with(struct process *process, enum virtine_error error, const char *prefix,
                     const char *format, va_list arguments)
{
	char message[sizeof(process->call.result->message)];
	const int used = snprintf(message, sizeof(message), "%s", prefix);

	vsnprintf(message + used, sizeof(message) - used, format, arguments);
	result_set_error(process->call.result, error, message);
	process->call.has_ended = true;
}

long process_fail(struct process *process, enum virtine_error error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	end_with(process, error, "", format, arguments);
	va_end(arguments);
	return -ECANCELED;
}

long process_refuse(struct process *process, enum virtine_error error, const char *format, ...)
{
	static const char *const verdicts[] = { [VIRTINE_DENIED] = "is denied",
		                                [VIRTINE_TIMEOUT] = "timed out",
		                                [VIRTINE_MEMORY_LIMIT] = "passes the memory limit",
		                                [VIRTINE_UNSUPPORTED] = "is not supported",
		                                [VIRTINE_HOST_ERROR] = "failed" };
	const uint32_t number = process_registers(process)->rax;
	char prefix[96];
	va_list arguments;

	if (error == VIRTINE_DENIED && process->rules->is_lenient)
		return -EACCES;
	if (syscall_name(number))
		snprintf(prefix, sizeof(prefix), "%s %s: ", syscall_name(number), verdicts[error]);
	else
		snprintf(prefix, sizeof(prefix), "system call %u %s: ", number, verdicts[error]);
	process->call.result->system_call = (int)number;
	va_start(arguments, format);
	end_with(process, error, prefix, format, arguments);
	va_end(arguments);
	return -ECANCELED;
}

long process_put(struct process *process, uint64_t address, const void *from, size_t size)
{
	void *to = space_write(&process->space, address, size);

	if (!to)
		return -EFAULT;
	memcpy(to, from, size);
	return 0;
}

long process_get(const struct process *process, uint64_t address, void *to, size_t size)
{
	const void *from = space_read(&process->space, address, size);

	if (!from)
		return -EFAULT;
	memcpy(to, from, size);
	return 0;
}
