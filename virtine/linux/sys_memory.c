/* The heap and mappings. The limit is on addresses, so a mapping counts whether or not it is touched. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/util.h"
#include "linux/syscalls.h"

enum { PROTECTIONS = PROT_READ | PROT_WRITE | PROT_EXEC };

static bool is_range(const struct process *process, uint64_t address, uint64_t size)
{
	const uint64_t end = process->space.end;

	return address % GUEST_PAGE == 0 && address <= end && size <= end - address;
}

static bool is_all(const struct process *process, uint64_t address, uint64_t size, bool mapped)
{
	if (!is_range(process, address, size))
		return false;
	for (uint64_t done = 0; done < size; done += GUEST_PAGE)
		if ((space_protection(&process->space, address + done) >= 0) != mapped)
			return false;
	return true;
}

static uint64_t below_stack(const struct process *process)
{
	return process->task.stack_start - STACK_GUARD;
}

static bool is_free(const struct process *process, uint64_t address, uint64_t size)
{
	return address >= process->task.first_address && is_all(process, address, size, false) &&
	       address + size <= below_stack(process);
}

static long pass_limit(struct process *process, uint64_t size)
{
	return process_refuse(process, VIRTINE_MEMORY_LIMIT, "there is no room for %lu more bytes in %lu MiB",
	                      size, process->rules->memory / MIB);
}

static void unmap(struct process *process, uint64_t address, uint64_t size)
{
	space_unmap(&process->space, address, size);
	process->task.highest_free =
		MAX(process->task.highest_free, MIN(address + size, below_stack(process)));
}

/* The highest gap that is large enough, or 0. */
static uint64_t find_gap(struct process *process, uint64_t size)
{
	struct task *task = &process->task;
	uint64_t address = task->highest_free, gap_end = address;

	while (address > task->first_address && gap_end - address < size) {
		address -= GUEST_PAGE;
		if (space_protection(&process->space, address) < 0)
			continue;
		if (task->highest_free == address + GUEST_PAGE)
			task->highest_free = address;
		gap_end = address;
	}
	return gap_end - address < size ? 0 : address;
}

/* If a mapping is in the way, a C library turns to mmap. */
static long set_break(struct process *process, uint64_t wanted)
{
	struct task *task = &process->task;
	const uint64_t old_end = PAGE_UP(task->heap_end), new_end = PAGE_UP(wanted);

	if (wanted > below_stack(process))
		return pass_limit(process, wanted - task->heap_end);
	if (wanted < task->heap_start || (new_end > old_end && !is_free(process, old_end, new_end - old_end)))
		return (long)task->heap_end;
	if (new_end > old_end)
		space_map(&process->space, old_end, new_end - old_end, PROT_READ | PROT_WRITE);
	else
		unmap(process, new_end, old_end - new_end);
	task->heap_end = wanted;
	return (long)wanted;
}

static long place(struct process *process, uint64_t address, uint64_t size, int flags)
{
	if (!(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))) {
		if (is_free(process, address, size))
			return (long)address;
		return (long)find_gap(process, size) ?: pass_limit(process, size);
	}
	if (address % GUEST_PAGE)
		return -EINVAL;
	if (address < process->task.first_address || !is_range(process, address, size))
		return -ENOMEM;
	if (flags & MAP_FIXED_NOREPLACE && !is_all(process, address, size, false))
		return -EEXIST;
	unmap(process, address, size);
	return (long)address;
}

/* A file's mapping is a copy, made now. */
static long fill(struct process *process, uint64_t address, uint64_t size, int file, int64_t offset)
{
	space_map(&process->space, address, size, PROT_WRITE);
	for (uint64_t done = 0; done < size;) {
		const uint64_t step = MIN(size - done, MIB);
		void *to = space_write(&process->space, address + done, step);
		const ssize_t got = TEMP_FAILURE_RETRY(pread(file, to, step, offset + (off_t)done));

		if (got <= 0)
			return got && errno == ESPIPE ? -ENODEV : or_errno(got);
		done += got;
	}
	return 0;
}

/* No write could reach the file, so one that is open for writing has no shared mappings. */
static long check_file(const struct file *file, int protection, int flags)
{
	if (!file)
		return -EBADF;
	if (file->kind == FILE_ZERO)
		return 0;
	if (file->kind == FILE_DESCRIPTOR ? file->grant->given.flags & VIRTINE_ONCE
	                                  : file->kind != FILE_REGULAR)
		return -ENODEV;
	if ((file->flags & O_ACCMODE) == O_WRONLY)
		return -EACCES;
	if ((flags & MAP_TYPE) == MAP_PRIVATE)
		return 0;
	if ((file->flags & O_ACCMODE) == O_RDWR)
		return -ENODEV;
	return protection & PROT_WRITE ? -EACCES : 0;
}

static long map(struct process *process, const uint64_t *a)
{
	const int protection = (int)a[2], flags = (int)a[3];
	const struct file *file = flags & MAP_ANONYMOUS ? NULL : files_find(&process->task.files, a[4]);
	const uint64_t size = PAGE_UP(a[1]);
	long result = flags & MAP_ANONYMOUS ? 0 : check_file(file, protection, flags), address;

	if (result < 0)
		return result;
	if (!size || protection & ~PROTECTIONS || !(flags & MAP_TYPE) || a[5] % GUEST_PAGE ||
	    a[5] > INT64_MAX / 2)
		return -EINVAL;
	address = place(process, a[0], size, flags);
	if (address < 0)
		return address;
	if (file && file->host >= 0)
		result = fill(process, address, size, file->host, (int64_t)a[5]);
	space_map(&process->space, address, size, protection);
	if ((file && file->host >= 0) || (flags & MAP_TYPE) != MAP_PRIVATE)
		space_mark_backed(&process->space, address, size);
	if (result < 0)
		unmap(process, address, size);
	return result < 0 ? result : address;
}

static long move(struct process *process, uint64_t from, uint64_t old_size, uint64_t new_size, int protection)
{
	struct address_space *space = &process->space;
	const long to = place(process, 0, new_size, 0);

	if (to < 0)
		return to;
	space_map(space, from, old_size, PROT_READ);
	space_map(space, to, old_size, PROT_WRITE);
	memcpy(space_write(space, to, old_size), space_read(space, from, old_size), old_size);
	space_map(space, to, new_size, protection);
	unmap(process, from, old_size);
	return to;
}

static long remap(struct process *process, const uint64_t *a)
{
	const uint64_t address = a[0], old_size = PAGE_UP(a[1]), new_size = PAGE_UP(a[2]);
	const int protection = space_protection(&process->space, address);

	if (!old_size || !new_size || (int)a[3] & ~MREMAP_MAYMOVE || address % GUEST_PAGE)
		return -EINVAL;
	if (!is_all(process, address, old_size, true))
		return -EFAULT;
	if (new_size > old_size && space_has_backed(&process->space, address, old_size))
		return -ENOMEM;
	if (new_size <= old_size)
		unmap(process, address + new_size, old_size - new_size);
	else if (is_free(process, address + old_size, new_size - old_size))
		space_map(&process->space, address + old_size, new_size - old_size, protection);
	else
		return a[3] & MREMAP_MAYMOVE ? move(process, address, old_size, new_size, protection)
		                             : -ENOMEM;
	return (long)address;
}

static long change_mapped(struct process *process, uint32_t number, const uint64_t *a)
{
	const uint64_t size = PAGE_UP(a[1]);
	const int how = (int)a[2];

	if (a[0] % GUEST_PAGE || (number == SYS_mprotect && how & ~PROTECTIONS))
		return -EINVAL;
	if (size < a[1] || !is_all(process, a[0], size, true))
		return -ENOMEM;
	if (number == SYS_mprotect)
		space_map(&process->space, a[0], size, how);
	if (number != SYS_madvise)
		return 0;
	/* A library that is granted MADV_WIPEONFORK counts on it to learn of a copy, and a snapshot wipes
	 * nothing. */
	if (how >= MADV_WIPEONFORK || how == MADV_REMOVE ||
	    (how == MADV_DONTNEED && space_has_backed(&process->space, a[0], size)))
		return -EINVAL;
	if (how == MADV_DONTNEED)
		space_clear(&process->space, a[0], size);
	return 0;
}

long serve_memory(struct process *process, uint32_t number, const uint64_t *a)
{
	switch (number) {
	case SYS_brk:
		return set_break(process, a[0]);
	case SYS_mmap:
		return map(process, a);
	case SYS_mremap:
		return remap(process, a);
	case SYS_munmap:
		if (!PAGE_UP(a[1]) || !is_range(process, a[0], PAGE_UP(a[1])))
			return -EINVAL;
		unmap(process, a[0], PAGE_UP(a[1]));
		return 0;
	case SYS_mprotect:
	case SYS_madvise:
	case SYS_msync:
		return change_mapped(process, number, a);
	case SYS_mlock:
	case SYS_mlock2:
	case SYS_munlock:
		return -EPERM;
	default:
		return SYSCALL_UNKNOWN;
	}
}
