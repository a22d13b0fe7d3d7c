/* Locks on granted files, and changes to their modes and times. */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/util.h"
#include "linux/lookup.h"
#include "linux/syscalls.h"

/* A lock belongs to the host's open file, so one that the snapshot shares among VMs is first opened anew. */
static long make_lockable(struct file *file)
{
	char path[32];
	int own;

	if (!file || file->flags & O_PATH)
		return -EBADF;
	if (file->kind != FILE_REGULAR)
		return -ENOLCK;
	if (file->is_own)
		return 0;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file->host);
	own = open(path, (file->flags & (O_ACCMODE | O_APPEND | O_SYNC)) | O_CLOEXEC);
	if (own < 0)
		return -ENOLCK;
	file->host = own;
	file->is_own = true;
	return 0;
}

/* The host's process has many guests, so theirs are locks of the open file, and end with the call. */
static long lock_range(struct process *process, struct file *file, int command, uint64_t address)
{
	struct flock range;
	long result = make_lockable(file) ?: process_get(process, address, &range, sizeof(range));

	if (result < 0)
		return result;
	range.l_pid = 0;
	if (range.l_whence == SEEK_CUR && lseek(file->host, file->offset, SEEK_SET) < 0)
		return -errno;
	result = or_again(fcntl(file->host, command - F_GETLK + F_OFD_GETLK, &range));
	if (result < 0 || command != F_GETLK)
		return result;
	range.l_pid = -1;
	return process_put(process, address, &range, sizeof(range));
}

/* A file that is open for writing, or with `path` one in a folder that is granted for that. */
struct target {
	int at;
	uint64_t path;
	int flags;
};

/* Returns a new descriptor for it, or minus an errno value. */
static long open_target(struct process *process, struct target target)
{
	const struct file *file = files_find(&process->task.files, target.at);
	struct place place;
	long result;

	if (!target.path && (!file || file->kind != FILE_REGULAR || (file->flags & O_ACCMODE) == O_RDONLY))
		return file ? -EPERM : -EBADF;
	if (!target.path)
		return or_errno(fcntl(file->host, F_DUPFD_CLOEXEC, 0));
	result = lookup_to_change(process, target.at, target.path, VIRTINE_WRITE, &place);
	return result ?: lookup_open(process, &place, target.flags, 0);
}

static long set_mode(struct process *process, int at, uint64_t path, mode_t mode)
{
	long result, fd = open_target(process, (struct target){ at, path, O_RDONLY });

	if (fd < 0)
		return fd;
	result = or_errno(fchmod((int)fd, mode & ACCESSPERMS));
	close((int)fd);
	return result;
}

static long set_times(struct process *process, const uint64_t *a)
{
	const int flags = O_PATH | (a[3] & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0);
	struct timespec times[2];
	long result, fd;

	if (a[2] && process_get(process, a[2], times, sizeof(times)) < 0)
		return -EFAULT;
	fd = open_target(process, (struct target){ (int)a[0], a[1], flags });
	if (fd < 0)
		return fd;
	result = or_errno(utimensat((int)fd, "", a[2] ? times : NULL, AT_EMPTY_PATH));
	close((int)fd);
	return result;
}

long serve_attributes(struct process *process, uint32_t number, const uint64_t *a)
{
	struct file *file = files_find(&process->task.files, a[0]);

	switch (number) {
	case SYS_fcntl:
		if ((int)a[1] < F_GETLK || (int)a[1] > F_SETLKW)
			return SYSCALL_UNKNOWN;
		return lock_range(process, file, (int)a[1], a[2]);
	case SYS_flock:
		return make_lockable(file) ?: or_again(flock(file->host, (int)a[1]));
	case SYS_chmod:
		return a[0] ? set_mode(process, AT_FDCWD, a[0], a[1]) : -EFAULT;
	case SYS_fchmodat:
		return a[1] ? set_mode(process, (int)a[0], a[1], a[2]) : -EFAULT;
	case SYS_fchmod:
		return set_mode(process, (int)a[0], 0, a[1]);
	case SYS_utimensat:
		return set_times(process, a);
	/* Programs that see themselves as root try these, and do without. */
	case SYS_chown:
	case SYS_fchown:
	case SYS_lchown:
	case SYS_fchownat:
		return -EPERM;
	default:
		return SYSCALL_UNKNOWN;
	}
}
