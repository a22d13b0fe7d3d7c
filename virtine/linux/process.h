/*
 * What a program would have of Linux: memory, descriptors, and answers to its system calls. This folder
 * knows nothing of KVM. It reads and writes the registers in the supervisor's mailbox.
 */
#pragma once

#include <errno.h>

#include "linux/files.h"
#include "linux/policy.h"
#include "vm/supervisor.h"

/* The lowest address that can be mapped, and the gap below the stack. */
#define LOWEST_ADDRESS UINT64_C(0x10000)
#define STACK_GUARD UINT64_C(0x40000)

enum { PROCESS_ID = 2, PROCESS_NAME_SIZE = 16 };

/* The part of a process that a snapshot holds, besides its memory and registers. */
struct task {
	bool is_in_system_call; /* which is yet to be answered */
	uint64_t first_address, heap_start, heap_end, stack_start;
	uint64_t highest_free; /* no page from here up to the stack's guard is free */
	uint64_t signals_ignored, signals_handled, signals_blocked, signals_pending;
	int64_t cpu_time;
	uint32_t umask;
	char name[PROCESS_NAME_SIZE];
	struct files files; /* last, since only its used part is copied */
};

/* The limits and grants that hold for every call. */
struct rules {
	uint64_t memory, output_limit;
	bool is_lenient;
	char *directory;
	struct policy policy;
};

struct call {
	struct virtine_result *result;
	const uint8_t *input;
	size_t input_size;
	size_t output_room, errors_room;
	struct policy extra;
	uint64_t grants_used;              /* see struct grant */
	int64_t cpu_time_read_at, wake_at; /* 0 until they are needed */
	bool stops_at_input, has_reached_input;
	bool has_ended;
};

struct process {
	struct address_space space;
	const struct rules *rules;
	struct call call;
	struct task task;
};

static inline struct registers *process_registers(const struct process *process)
{
	return &supervisor_mailbox(&process->space)->registers;
}

/* Starts a call. */
int process_begin(struct process *process, const void *input, size_t size, const struct virtine_policy *extra,
                  struct virtine_result *result, struct error *error);

/*
 * Answers the system call in the registers, or ends the call. It leaves is_in_system_call set, to be called
 * again, if a signal came or if the program has reached the input that it stops at.
 */
void process_serve(struct process *process);

/* Gives up what the call has opened, and goes back to a task that a snapshot owns. */
void process_rewind(struct process *process, const struct task *saved);
void process_destroy(struct process *process);

/*
 * These end the call. They return an error for the system call, which the program sees only after a lenient
 * denial. The last two put the system call's name in front.
 */
#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))
long process_fail(struct process *process, enum virtine_error error, const char *format, ...) PRINTF_LIKE(3);
long process_refuse(struct process *process, enum virtine_error error, const char *format, ...)
	PRINTF_LIKE(3);
#define process_deny(process, ...) process_refuse(process, VIRTINE_DENIED, __VA_ARGS__)

void result_clear(struct virtine_result *result);
void result_set_error(struct virtine_result *result, enum virtine_error error, const char *message);

/* Copy to and from the program's memory. They return 0 or -EFAULT. */
long process_put(struct process *process, uint64_t address, const void *from, size_t size);
long process_get(const struct process *process, uint64_t address, void *to, size_t size);

/* Sends the program one of its own signals. */
long process_raise(struct process *process, int signal);

/* The result of one of the host's system calls, as the program is to get it. */
static inline long or_errno(long result)
{
	return result < 0 ? -errno : result;
}
