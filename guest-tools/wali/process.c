#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "descriptors.h"
#include "fail.h"
#include "imports.h"
#include "instance.h"
#include "kernel.h"
#include "mapping.h"
#include "memory.h"
#include "rewrite.h"
#include "signals.h"
#include "waits.h"

/* More than fit in the 6 MiB that Linux allows. */
enum { MAX_STRINGS = 1 << 20 };
/* What the runtime's own command line has before the module's second argument, less the first. */
enum { EXTRA_ARGUMENTS = 4 };
enum { GLIBC_SIGSETXID = 33 };

struct birth {
	uint32_t function, argument;
	uint64_t mask;
	pid_t id;
	sem_t has_id;
};

/* The kernel's record of this is glibc's. */
static __thread uint32_t cleared_at_exit;

void process_run(void)
{
	imports_create_memories();
	mapping_begin();
	imports_instantiate();
	instance_call_export(EXPORT_START);
	instance_call_export(EXPORT_MAIN);
	instance_check_ending();
	_exit(0);
}

/* A signal that the thread already holds was meant to be handled. */
static void announce_exit(void)
{
	signals_block();
	while (held_signal && !instance_unwinding) {
		signals_deliver();
		signals_block();
	}
	if (memory_write(cleared_at_exit, &(uint32_t){ 0 }, sizeof(uint32_t)) == 0)
		syscall(SYS_futex, memory_pointer(cleared_at_exit, sizeof(uint32_t)), FUTEX_WAKE, 1);
	cleared_at_exit = 0;
}

static void *run_thread(void *data)
{
	struct birth *birth = data;
	uint32_t function = birth->function, arguments[3] = { gettid(), birth->argument };
	uint64_t mask = birth->mask;

	birth->id = gettid();
	sem_post(&birth->has_id);
	instance_lock();
	imports_instantiate();
	instance_unlock();
	instance_call_export(EXPORT_START);
	signals_await_own_stack();
	signals_set_mask(mask);
	instance_call_pointer(function, "a thread's start", arguments);
	instance_check_ending();
	announce_exit();
	instance_lock();
	instance_end();
	instance_unlock();
	return NULL;
}

/* When it makes a process's first thread, glibc puts a handler of its own on one of the module's signals. */
static int create_thread(const pthread_attr_t *attributes, struct birth *birth)
{
	static bool has_made_one;
	uint64_t action[4];
	pthread_t thread;
	bool is_first = !has_made_one;
	int error;

	has_made_one = true;
	if (is_first)
		syscall(SYS_rt_sigaction, GLIBC_SIGSETXID, NULL, action, sizeof(uint64_t));
	error = pthread_create(&thread, attributes, run_thread, birth);
	if (is_first)
		syscall(SYS_rt_sigaction, GLIBC_SIGSETXID, action, NULL, sizeof(uint64_t));
	return error;
}

/* The thread begins with every signal blocked, since it can run no handler yet. */
long call_thread_spawn(long *a)
{
	struct birth birth = { .function = a[0], .argument = a[1] };
	pthread_attr_t attributes;
	int error;

	if (!imports_allow_threads())
		return -ENOSYS;
	birth.mask = signals_block();
	sem_init(&birth.has_id, false, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 2 * MODULE_STACK_SIZE);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	error = create_thread(&attributes, &birth);
	pthread_attr_destroy(&attributes);
	while (!error && sem_wait(&birth.has_id) < 0)
		continue;
	signals_set_mask(birth.mask);
	return error ? -error : birth.id;
}

long call_set_tid_address(long *a)
{
	if (memory_pointer(a[0], sizeof(uint32_t)) == MEMORY_OUTSIDE)
		return -EFAULT;
	cleared_at_exit = a[0];
	return gettid();
}

/* A process's first thread gives it its status, and has nothing that is worth freeing. */
long call_exit(long *a)
{
	announce_exit();
	if (instance_unwinding)
		return 0;
	if (gettid() == getpid())
		syscall(SYS_exit, a[0]);
	instance_exit();
	return 0;
}

long call_fork(long *a)
{
	uint64_t mask = signals_block();
	long child;

	(void)a;
	if (held_signal)
		return -ERESTARTSYS;
	instance_lock();
	mapping_lock();
	child = fork();
	child = child < 0 ? -errno : child;
	mapping_unlock();
	instance_unlock();
	if (child == 0) {
		signals_after_fork();
		descriptors_after_fork();
		waits_after_fork();
		cleared_at_exit = 0;
	}
	signals_set_mask(mask);
	return child;
}

/* The list begins at `*list + EXTRA_ARGUMENTS`. The caller frees `*list`, even on failure. */
static int copy_strings(long **list, uint64_t address)
{
	size_t capacity = 0;

	for (size_t i = 0; i < MAX_STRINGS; i++) {
		uint64_t place = address + i * sizeof(uint32_t);
		uint32_t string = 0;

		if (address && (place > UINT32_MAX || memory_read(&string, place, sizeof(string)) < 0))
			return -EFAULT;
		if (i == capacity)
			*list = resize(*list, EXTRA_ARGUMENTS + (capacity = 2 * capacity + 64),
			               sizeof(**list));
		(*list)[EXTRA_ARGUMENTS + i] = memory_string(string);
		if (!string)
			return 0;
		if (memory_string(string) == MEMORY_OUTSIDE)
			return -EFAULT;
	}
	return -E2BIG;
}

/* Another thread could be using the descriptor's number, so it is closed as the module's would be. */
static bool is_module(long path)
{
	uint64_t mask = signals_block();
	long file = KERNEL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char magic[4] = "";

	if (file >= 0) {
		KERNEL(read, file, (long)magic, sizeof(magic));
		call_close((long[6]){ file });
	}
	signals_set_mask(mask);
	return memcmp(magic, "\0asm", sizeof(magic)) == 0;
}

/* Where binfmt_misc does not know modules, the runtime starts itself. */
static long execute_module(long path, long *list, const long *environment)
{
	long first = list[EXTRA_ARGUMENTS];

	if (!first)
		list[EXTRA_ARGUMENTS + 1] = 0;
	list[0] = (long)"hyperfork-wali";
	list[1] = (long)"--argv0";
	list[2] = first ?: (long)"";
	list[3] = (long)"--";
	list[EXTRA_ARGUMENTS] = path;
	return KERNEL(execve, (long)"/proc/thread-self/exe", (long)list, (long)environment);
}

long call_execve(long *a)
{
	long path = memory_string(a[0]), *arguments = NULL, *environment = NULL;
	long result = copy_strings(&arguments, a[1]) ?: copy_strings(&environment, a[2]);

	if (result == 0) {
		result = KERNEL(execve, path, (long)(arguments + EXTRA_ARGUMENTS),
		                (long)(environment + EXTRA_ARGUMENTS));
		if (result == -ENOEXEC && is_module(path))
			result = execute_module(path, arguments, environment + EXTRA_ARGUMENTS);
		else if (result == -ENOEXEC && held_signal)
			result = -ERESTARTSYS;
	}
	free(arguments);
	free(environment);
	return result;
}
