/* Reading and writing, for each kind of file. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/util.h"
#include "linux/syscalls.h"

/* The most that one read of the host's gives. Every page that it could fill counts as written. */
#define LARGEST_READ (4 * MIB)

enum { AT_OFFSET = -1, RECEIVE_FLAGS = MSG_DONTWAIT | MSG_PEEK | MSG_WAITALL };
enum { SEND_FLAGS = MSG_DONTWAIT | MSG_MORE | MSG_NOSIGNAL };

struct transfer {
	bool is_write;
	int64_t position;    /* or AT_OFFSET */
	int socket_flags;    /* or -1 for a plain read or write */
	struct iovec *parts; /* first with the program's addresses, and then with ours */
	int count;
};

bool io_reaches_input(struct process *process, const struct file *file)
{
	struct call *call = &process->call;

	call->has_reached_input |= call->stops_at_input && file == process->task.files.open;
	return call->has_reached_input;
}

/* Shortens the transfer to `most` bytes, and returns its size. */
static long translate(struct process *process, struct transfer *transfer, uint64_t most)
{
	uint64_t total = 0;

	for (struct iovec *part = transfer->parts; part < transfer->parts + transfer->count; part++) {
		const uint64_t address = (uintptr_t)part->iov_base;

		part->iov_len = MIN(part->iov_len, most - total);
		part->iov_base = transfer->is_write
		                         ? (void *)space_read(&process->space, address, part->iov_len)
		                         : space_write(&process->space, address, part->iov_len);
		if (!part->iov_base)
			return -EFAULT;
		total += part->iov_len;
	}
	return (long)total;
}

long io_capture(struct process *process, enum file_kind stream, const struct iovec *parts, int count)
{
	struct call *call = &process->call;
	struct virtine_bytes *bytes = stream == FILE_OUTPUT ? &call->result->output : &call->result->errors;
	size_t *room = stream == FILE_OUTPUT ? &call->output_room : &call->errors_room, size = 0;

	for (int i = 0; i < count; i++)
		size += parts[i].iov_len;
	if (!size)
		return 0;
	if (size > process->rules->output_limit - bytes->size)
		return process_refuse(process, VIRTINE_MEMORY_LIMIT, "the output is over %lu bytes",
		                      process->rules->output_limit);
	if (bytes->size + size >= *room) {
		const size_t wanted = 2 * bytes->size + size + 1;
		char *larger = realloc(bytes->data, wanted);

		if (!larger)
			return process_refuse(process, VIRTINE_HOST_ERROR,
			                      "there is no memory for the output");
		bytes->data = larger;
		*room = wanted;
	}
	for (int i = 0; i < count; bytes->size += parts[i++].iov_len)
		memcpy(bytes->data + bytes->size, parts[i].iov_base, parts[i].iov_len);
	bytes->data[bytes->size] = '\0';
	return (long)size;
}

static long read_input(struct process *process, struct transfer *transfer)
{
	struct call *call = &process->call;
	const long size = translate(process, transfer, call->input_size);

	for (int i = 0; size > 0 && i < transfer->count; i++) {
		memcpy(transfer->parts[i].iov_base, call->input, transfer->parts[i].iov_len);
		call->input += transfer->parts[i].iov_len;
		call->input_size -= transfer->parts[i].iov_len;
	}
	return size;
}

static long read_device(struct process *process, enum file_kind kind, struct transfer *transfer)
{
	const long size = translate(process, transfer, kind == FILE_NULL ? 0 : LARGEST_READ);

	for (int i = 0; size > 0 && i < transfer->count; i++) {
		const struct iovec part = transfer->parts[i];

		if (kind == FILE_ZERO)
			memset(part.iov_base, 0, part.iov_len);
		else if (getrandom(part.iov_base, part.iov_len, 0) != (ssize_t)part.iov_len)
			return SYSCALL_AGAIN;
	}
	return size;
}

static long move_bytes(int host, const struct transfer *transfer, int64_t position)
{
	struct msghdr message = { .msg_iov = transfer->parts, .msg_iovlen = transfer->count };

	if (transfer->socket_flags < 0)
		return or_again((transfer->is_write ? pwritev2 : preadv2)(host, transfer->parts,
		                                                          transfer->count, position, 0));
	return or_again(transfer->is_write ? sendmsg(host, &message, transfer->socket_flags)
	                                   : recvmsg(host, &message, transfer->socket_flags));
}

/*
 * A write can raise a signal, even one that succeeds in part. That is the guest's, and must not end the
 * caller's process. One that was already waiting is left for the caller.
 */
static long write_to_host(struct process *process, int host, const struct transfer *transfer,
                          int64_t position)
{
	sigset_t ours, mask, waiting;
	long result;

	sigemptyset(&ours);
	sigaddset(&ours, SIGPIPE);
	sigaddset(&ours, SIGXFSZ);
	sigprocmask(SIG_BLOCK, &ours, &mask);
	sigpending(&waiting);
	result = move_bytes(host, transfer, position);
	if (sigismember(&waiting, SIGPIPE))
		sigdelset(&ours, SIGPIPE);
	if (sigismember(&waiting, SIGXFSZ))
		sigdelset(&ours, SIGXFSZ);
	sigtimedwait(&ours, NULL, &(struct timespec){ 0 });
	sigprocmask(SIG_SETMASK, &mask, NULL);
	if (result == -EPIPE && !(transfer->socket_flags >= 0 && transfer->socket_flags & MSG_NOSIGNAL))
		process_raise(process, SIGPIPE);
	return result;
}

static long use_host(struct process *process, struct file *file, struct transfer *transfer)
{
	const bool keeps_offset = file->kind == FILE_REGULAR && transfer->position == AT_OFFSET;
	const int64_t position = keeps_offset ? file->offset : transfer->position;
	long result = translate(process, transfer, transfer->is_write ? INT32_MAX : LARGEST_READ);

	if (result < 0)
		return result;
	result = transfer->is_write ? write_to_host(process, file->host, transfer, position)
	                            : move_bytes(file->host, transfer, position);
	if (result > 0 && keeps_offset)
		file->offset = transfer->is_write && file->flags & O_APPEND ? lseek(file->host, 0, SEEK_END)
		                                                            : position + result;
	return result;
}

static long use_descriptor(struct process *process, struct file *file, struct transfer *transfer)
{
	long result;

	if (grant_is_spent(file->grant, process->call.grants_used))
		return process_deny(process, "descriptor %d is granted for one use",
		                    file->grant->given.guest_fd);
	result = use_host(process, file, transfer);
	if (result >= 0)
		grant_use(file->grant, &process->call.grants_used);
	return result;
}

static long refuse_direction(struct process *process, const struct file *file,
                             const struct transfer *transfer)
{
	if (file->kind != FILE_DESCRIPTOR)
		return -EBADF;
	return process_deny(process, "descriptor %d is not granted for %s", file->grant->given.guest_fd,
	                    transfer->is_write ? "writing" : "reading");
}

static long perform(struct process *process, uint64_t descriptor, struct transfer *transfer)
{
	struct file *file = files_find(&process->task.files, descriptor);

	if (!file || file->flags & O_PATH)
		return -EBADF;
	if (io_reaches_input(process, transfer->is_write ? NULL : file))
		return SYSCALL_AGAIN;
	if ((file->flags & O_ACCMODE) == (transfer->is_write ? O_RDONLY : O_WRONLY))
		return refuse_direction(process, file, transfer);
	if (file->kind == FILE_DESCRIPTOR)
		return use_descriptor(process, file, transfer);
	if (transfer->socket_flags >= 0)
		return -ENOTSOCK;
	if (file->kind == FILE_REGULAR)
		return use_host(process, file, transfer);
	if (file->kind == FILE_FOLDER)
		return -EISDIR;
	if (file->kind <= FILE_ERRORS && transfer->position != AT_OFFSET)
		return -ESPIPE;
	if (file->kind == FILE_INPUT)
		return read_input(process, transfer);
	if (!transfer->is_write)
		return read_device(process, file->kind, transfer);
	if (file->kind > FILE_ERRORS)
		return translate(process, transfer, INT32_MAX);
	if (translate(process, transfer, INT32_MAX) < 0)
		return -EFAULT;
	return io_capture(process, file->kind, transfer->parts, transfer->count);
}

/* `a` has the descriptor, the buffer and its size. */
static long one_part(struct process *process, const uint64_t *a, bool is_write, int64_t position, int flags)
{
	struct iovec part = { (void *)a[1], a[2] };

	return perform(process, a[0], &(struct transfer){ is_write, position, flags, &part, 1 });
}

/* Inlined, its large frame would cost every read and write another page of stack. */
__attribute__((noinline)) static long many_parts(struct process *process, const uint64_t *a, bool is_write,
                                                 int64_t position)
{
	struct iovec parts[IOV_MAX];

	if (a[2] > IOV_MAX)
		return -EINVAL;
	if (process_get(process, a[1], parts, a[2] * sizeof(*parts)) < 0)
		return -EFAULT;
	return perform(process, a[0], &(struct transfer){ is_write, position, -1, parts, (int)a[2] });
}

static long use_socket(struct process *process, const uint64_t *a, bool is_write)
{
	if ((int)a[3] & ~(is_write ? SEND_FLAGS : RECEIVE_FLAGS) || a[4])
		return process_deny(process, "a descriptor's grant covers no address, and only common flags");
	return one_part(process, a, is_write, AT_OFFSET, (int)a[3]);
}

static long get_random(struct process *process, uint64_t address, uint64_t size)
{
	struct iovec part = { (void *)address, size };

	return read_device(process, FILE_RANDOM, &(struct transfer){ .parts = &part, .count = 1 });
}

long serve_io(struct process *process, uint32_t number, const uint64_t *a)
{
	switch (number) {
	case SYS_read:
	case SYS_write:
		return one_part(process, a, number == SYS_write, AT_OFFSET, -1);
	case SYS_pread64:
	case SYS_pwrite64:
		return (int64_t)a[3] < 0 ? -EINVAL
		                         : one_part(process, a, number == SYS_pwrite64, (int64_t)a[3], -1);
	case SYS_readv:
	case SYS_writev:
		return many_parts(process, a, number == SYS_writev, AT_OFFSET);
	case SYS_preadv:
	case SYS_pwritev:
		return (int64_t)a[3] < 0 ? -EINVAL
		                         : many_parts(process, a, number == SYS_pwritev, (int64_t)a[3]);
	case SYS_recvfrom:
	case SYS_sendto:
		return use_socket(process, a, number == SYS_sendto);
	case SYS_getrandom:
		return get_random(process, a[0], a[1]);
	default:
		return SYSCALL_UNKNOWN;
	}
}
