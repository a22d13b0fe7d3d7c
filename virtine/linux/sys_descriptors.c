/* What can be done with an open file, other than to read and write it. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/util.h"
#include "linux/syscalls.h"

/* The kernel's struct termios, which is smaller than the C library's. */
enum { KERNEL_TERMIOS_SIZE = 36, LARGEST_LISTING = 1 << 16 };

long descriptors_stat(struct process *process, const struct file *file, uint64_t address)
{
	struct stat status = { .st_nlink = 1, .st_ino = 1 + file->kind, .st_blksize = GUEST_PAGE };

	if (file->kind == FILE_FOLDER)
		status.st_mode = S_IFDIR | S_IXUSR | S_IXGRP | S_IXOTH;
	else
		status.st_mode = (file->kind <= FILE_ERRORS ? S_IFIFO : S_IFCHR) | DEFFILEMODE;
	/* The C library's fstat() would tie this library to glibc 2.33. */
	if (file->host >= 0 && syscall(SYS_fstat, file->host, &status) < 0)
		return -errno;
	return process_put(process, address, &status, sizeof(status));
}

static long seek(struct process *process, struct file *file, int64_t offset, int whence)
{
	struct stat status;
	int64_t base = whence == SEEK_CUR ? file->offset : 0;

	if (file->kind <= FILE_ERRORS ||
	    (file->kind == FILE_DESCRIPTOR && grant_is_spent(file->grant, process->call.grants_used)))
		return -ESPIPE;
	if (file->kind == FILE_DESCRIPTOR)
		return or_errno(lseek(file->host, offset, whence));
	if (file->host < 0)
		return 0;
	if (whence == SEEK_END && syscall(SYS_fstat, file->host, &status) == 0)
		base = status.st_size;
	else if (whence != SEEK_SET && whence != SEEK_CUR)
		return -EINVAL;
	if (__builtin_add_overflow(base, offset, &offset) || offset < 0)
		return -EINVAL;
	return file->offset = offset;
}

/* Other VMs may share the host's descriptor, so the folder is opened anew for an offset of our own. */
static long list(struct process *process, struct file *file, uint64_t address, uint32_t room)
{
	void *to;
	long size;
	int own;

	if (file->kind != FILE_FOLDER || file->host < 0 || file->flags & O_PATH)
		return file->kind == FILE_FOLDER ? -EBADF : -ENOTDIR;
	room = MIN(room, LARGEST_LISTING);
	to = space_write(&process->space, address, room);
	if (!to)
		return -EFAULT;
	own = openat(file->host, ".", O_RDONLY | O_CLOEXEC);
	if (own < 0)
		return -errno;
	size = lseek(own, file->offset, SEEK_SET) < 0 ? -errno : or_again(getdents64(own, to, room));
	if (size > 0)
		file->offset = lseek(own, 0, SEEK_CUR);
	close(own);
	return size;
}

static long copy_to(struct files *files, struct file *file, uint32_t descriptor)
{
	if (descriptor >= FILES_MAX)
		return -EBADF;
	files_set(files, &files->slots[descriptor], file);
	return descriptor;
}

/* With no exec, FD_CLOEXEC has nothing to do. A file's flags may be shared, so they stay as they are. */
static long control(struct process *process, struct file *file, int command, uint32_t argument)
{
	switch (command) {
	case F_DUPFD:
	case F_DUPFD_CLOEXEC:
		return files_add(&process->task.files, file, argument);
	case F_GETFD:
	case F_SETFD:
		return 0;
	case F_GETFL:
		return file->flags;
	case F_SETFL:
		if (file->kind == FILE_DESCRIPTOR && (argument ^ file->flags) & O_NONBLOCK)
			return -EPERM;
		return file->kind == FILE_REGULAR && (argument ^ file->flags) & O_APPEND ? -EPERM : 0;
	default:
		return -EINVAL;
	}
}

/* A program may learn that it has a terminal, and its size. */
static long ask_terminal(struct process *process, const struct file *file, uint32_t request, uint64_t address)
{
	uint64_t answer[KERNEL_TERMIOS_SIZE] = { 0 };

	if (file->kind != FILE_DESCRIPTOR || (request != TCGETS && request != TIOCGWINSZ) ||
	    ioctl(file->host, request, answer) < 0)
		return -ENOTTY;
	return process_put(process, address, answer,
	                   request == TCGETS ? KERNEL_TERMIOS_SIZE : sizeof(struct winsize));
}

/* Growth past the caller's limit on files would raise SIGXFSZ. */
static long set_size(const struct file *file, int64_t size)
{
	struct rlimit limit;

	if (file->kind != FILE_REGULAR || size < 0)
		return -EINVAL;
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)size > limit.rlim_cur)
		return -EFBIG;
	return or_again(ftruncate(file->host, size));
}

static long serve_open_file(struct process *process, uint32_t number, struct file *file, const uint64_t *a)
{
	struct files *files = &process->task.files;

	switch (number) {
	case SYS_close:
		files_set(files, &files->slots[(uint32_t)a[0]], NULL);
		return 0;
	case SYS_dup:
		return files_add(files, file, 0);
	case SYS_dup2:
	case SYS_dup3:
		return copy_to(files, file, a[1]);
	case SYS_fcntl:
		return control(process, file, (int)a[1], a[2]);
	case SYS_ioctl:
		return ask_terminal(process, file, a[1], a[2]);
	case SYS_fstat:
		return descriptors_stat(process, file, a[1]);
	case SYS_lseek:
		return seek(process, file, (int64_t)a[1], (int)a[2]);
	case SYS_getdents64:
		return list(process, file, a[1], a[2]);
	case SYS_fchdir:
		if (file->kind != FILE_FOLDER)
			return -ENOTDIR;
		files_set(files, &files->directory, file);
		return 0;
	case SYS_ftruncate:
		return set_size(file, (int64_t)a[1]);
	case SYS_fsync:
	case SYS_fdatasync:
		return file->kind >= FILE_REGULAR ? or_again(fsync(file->host)) : -EINVAL;
	case SYS_getpeername:
	case SYS_getsockname:
		return -ENOTSOCK; /* a granted one is only a stream of bytes */
	default:                  /* advice */
		return 0;
	}
}

long serve_descriptors(struct process *process, uint32_t number, const uint64_t *a)
{
	static const uint16_t numbers[] = { SYS_close,      SYS_dup,       SYS_dup2,        SYS_dup3,
		                            SYS_fcntl,      SYS_ioctl,     SYS_fstat,       SYS_lseek,
		                            SYS_getdents64, SYS_fchdir,    SYS_ftruncate,   SYS_fsync,
		                            SYS_fdatasync,  SYS_fadvise64, SYS_getpeername, SYS_getsockname };
	struct file *file = files_find(&process->task.files, a[0]);

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (number == numbers[i])
			return file ? serve_open_file(process, number, file, a) : -EBADF;
	return SYSCALL_UNKNOWN;
}
