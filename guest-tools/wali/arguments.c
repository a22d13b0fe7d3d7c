/*
 * WALI lays structures out as x86-64 does, but for pointers and size_t, which have 32 bits. Those that differ
 * on either architecture are converted on both. Another thread may change the module's memory at any time, so
 * whatever holds a pointer or a length is copied once, and the copy is checked and used.
 */
#include "arguments.h"

#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "files.h"
#include "kernel.h"
#include "memory.h"
#include "signals.h"

/* Any more events wait for the next call. */
enum { MAX_EVENTS = 1024 };

struct module_iovec {
	uint32_t base, size;
};

struct module_message {
	uint32_t name, name_size, iovecs, iovec_count, padding1, control, control_size, padding2, flags;
};

struct module_event {
	uint32_t events;
	uint64_t data;
} __attribute__((packed));

struct module_stat {
	uint64_t device, inode, links;
	uint32_t mode, user, group, padding;
	uint64_t special_device, size, block_size, blocks;
	struct timespec accessed, modified, changed;
	uint64_t unused[3];
};

/* What the kernel is given in place of the module's structures. */
struct copies {
	socklen_t size;
	uint64_t mask, mask_pair[2];
	bool has_mask;
	struct msghdr message;
	union {
		struct stat status;
		struct iovec iovecs[IOV_MAX];
		struct epoll_event events[MAX_EVENTS];
	};
};

static int point(long *pointer, uint32_t address, uint64_t size)
{
	*pointer = memory_pointer(address, size);
	return *pointer == MEMORY_OUTSIDE ? -EFAULT : 0;
}

static int copy_iovecs(struct copies *copies, uint32_t address, uint32_t count)
{
	struct module_iovec given[IOV_MAX];
	long base;

	if (count > IOV_MAX)
		return -EINVAL;
	if (memory_read(given, address, count * sizeof(*given)) < 0)
		return -EFAULT;
	for (uint32_t i = 0; i < count; i++) {
		if (point(&base, given[i].base, given[i].size) < 0)
			return -EFAULT;
		copies->iovecs[i] = (struct iovec){ (void *)base, given[i].size };
	}
	return 0;
}

/* Control messages are padded to the kernel's layout already. */
static int copy_message(struct copies *copies, uint32_t address)
{
	struct module_message given;
	long name, control;

	if (memory_read(&given, address, sizeof(given)) < 0 ||
	    point(&name, given.name, given.name_size) < 0 ||
	    point(&control, given.control, given.control_size) < 0)
		return -EFAULT;
	copies->message = (struct msghdr){ (void *)name,
		                           given.name_size,
		                           copies->iovecs,
		                           given.iovec_count,
		                           (void *)control,
		                           given.control_size,
		                           0 };
	return given.iovec_count > IOV_MAX ? -EMSGSIZE : copy_iovecs(copies, given.iovecs, given.iovec_count);
}

static int copy_mask(struct copies *copies, long *pointer, uint32_t address)
{
	*pointer = 0;
	if (!address)
		return 0;
	if (memory_read(&copies->mask, address, sizeof(copies->mask)) < 0)
		return -EFAULT;
	copies->mask = signals_blockable(copies->mask);
	copies->has_mask = true;
	*pointer = (long)&copies->mask;
	return 0;
}

/* `passed` is the argument for the kernel, and `given` is the module's. */
static inline int convert_plain(struct argument argument, const long *given, long *passed)
{
	uint64_t count = argument.kind == ARG_ARRAY ? (uint32_t)given[argument.count_at] : 1;

	if (argument.kind > ARG_UNSIGNED)
		return point(passed, *given, count * argument.value);
	*passed = argument.kind == ARG_NUMBER ? *given : (uint32_t)*given;
	return 0;
}

static int convert(struct argument argument, const long *given, long *passed, struct copies *copies)
{
	uint32_t address = *given, count = given[argument.count_at];
	struct module_event event;

	switch (argument.kind) {
	case ARG_OPEN_FLAGS:
		*passed = open_flags_to_host(*given);
		return 0;
	case ARG_FD_SET:
		return (int)count < 0 ? -EINVAL
		                      : point(passed, address, (count + 63ULL) / 64 * sizeof(uint64_t));
	case ARG_SIZED:
		copies->size = 0;
		if ((address || count) && memory_read(&copies->size, count, sizeof(copies->size)) < 0)
			return -EFAULT;
		return (int)copies->size < 0 ? -EINVAL : point(passed, address, copies->size);
	case ARG_SIZE_OF_SIZED:
		*passed = address ? (long)&copies->size : 0;
		return 0;
	case ARG_STAT:
		*passed = (long)&copies->status;
		return 0;
	case ARG_IOVECS:
		*passed = (long)copies->iovecs;
		return copy_iovecs(copies, address, count);
	case ARG_MESSAGE_TO_SEND:
	case ARG_MESSAGE_TO_FILL:
		*passed = (long)&copies->message;
		return copy_message(copies, address);
	case ARG_EPOLL_EVENT:
		if (!address)
			return 0;
		if (memory_read(&event, address, sizeof(event)) < 0)
			return -EFAULT;
		copies->events[0] = (struct epoll_event){ event.events, { .u64 = event.data } };
		*passed = (long)copies->events;
		return 0;
	case ARG_EPOLL_EVENTS:
		if ((int)count <= 0)
			return -EINVAL;
		if (point(passed, address, count * sizeof(event)) < 0 || !address)
			return -EFAULT;
		*passed = (long)copies->events;
		return 0;
	case ARG_SIGNAL_MASK:
		return copy_mask(copies, passed, address);
	case ARG_SIGNAL_MASK_PAIR:
		/* The C library passes two longs. */
		if (!address)
			return 0;
		if (memory_read(copies->mask_pair, address, sizeof(copies->mask_pair)) < 0)
			return -EFAULT;
		*passed = (long)copies->mask_pair;
		return copy_mask(copies, (long *)copies->mask_pair, copies->mask_pair[0]);
	default:
		return convert_plain(argument, given, passed);
	}
}

static int return_stat(uint32_t address, const struct stat *s)
{
	struct module_stat status = { s->st_dev,    s->st_ino,  s->st_nlink, s->st_mode, s->st_uid,
		                      s->st_gid,    0,          s->st_rdev,  s->st_size, s->st_blksize,
		                      s->st_blocks, s->st_atim, s->st_mtim,  s->st_ctim, { 0 } };

	return memory_write(address, &status, sizeof(status));
}

static int return_events(uint32_t address, const struct epoll_event *events, long count)
{
	struct module_event converted[MAX_EVENTS];

	for (long i = 0; i < count; i++)
		converted[i] = (struct module_event){ events[i].events, events[i].data.u64 };
	return memory_write(address, converted, count * sizeof(*converted));
}

static int return_word(uint32_t address, uint32_t value)
{
	return memory_write(address, &value, sizeof(value));
}

static int convert_back(enum argument_kind kind, uint32_t address, const struct copies *copies, long result)
{
	switch (kind) {
	case ARG_SIZE_OF_SIZED:
		return address ? return_word(address, copies->size) : 0;
	case ARG_STAT:
		return return_stat(address, &copies->status);
	case ARG_EPOLL_EVENTS:
		return return_events(address, copies->events, result);
	case ARG_MESSAGE_TO_FILL:
		return return_word(address + offsetof(struct module_message, name_size), copies->message.msg_namelen)
		       ?: return_word(address + offsetof(struct module_message, control_size), copies->message.msg_controllen)
		       ?: return_word(address + offsetof(struct module_message, flags), copies->message.msg_flags);
	default:
		return 0;
	}
}

__attribute__((noinline)) static long pass_converted(const struct call *call, const long given[MAX_ARGUMENTS])
{
	long passed[MAX_ARGUMENTS] = { 0 }, result;
	int count, taken = 0, output = -1, output_given = 0;
	struct copies copies;

	copies.has_mask = false;
	for (count = 0; count < MAX_ARGUMENTS && call->arguments[count].kind; count++) {
		struct argument argument = call->arguments[count];

		if (argument.kind == ARG_CONSTANT) {
			passed[count] = argument.value;
			continue;
		}
		result = convert(argument, &given[taken], &passed[count], &copies);
		if (result < 0)
			return result;
		/* No call has two of these. */
		if (argument.kind == ARG_SIZE_OF_SIZED || argument.kind == ARG_STAT ||
		    argument.kind == ARG_EPOLL_EVENTS || argument.kind == ARG_MESSAGE_TO_FILL) {
			output = count;
			output_given = taken;
		}
		taken++;
	}
	if (output >= 0 && call->arguments[output].kind == ARG_EPOLL_EVENTS &&
	    (uint32_t)passed[output + 1] > MAX_EVENTS)
		passed[output + 1] = MAX_EVENTS;
	result = call->serve ? call->serve(passed) : kernel_call(call->number, passed);
	if (result == -EINTR && copies.has_mask && held_signal)
		signals_came_under(copies.mask);
	if (result >= 0 && output >= 0)
		return convert_back(call->arguments[output].kind, given[output_given], &copies, result)
		               ?: result;
	return result;
}

/* The commonest calls have only numbers and buffers, and take this shorter way. */
long arguments_pass(const struct call *call, const long given[MAX_ARGUMENTS])
{
	long passed[MAX_ARGUMENTS] = { 0 };

	for (int i = 0; i < MAX_ARGUMENTS && call->arguments[i].kind; i++) {
		if (call->arguments[i].kind > ARG_ARRAY)
			return pass_converted(call, given);
		if (convert_plain(call->arguments[i], &given[i], &passed[i]) < 0)
			return -EFAULT;
	}
	return call->serve ? call->serve(passed) : kernel_call(call->number, passed);
}
