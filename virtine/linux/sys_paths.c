/* The system calls that take a path. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/util.h"
#include "linux/lookup.h"
#include "linux/syscalls.h"

enum { PATH_FLAGS = O_PATH | O_DIRECTORY | O_NOFOLLOW };
enum { OPEN_FLAGS = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND | O_SYNC | O_DIRECTORY | O_NOFOLLOW };

static unsigned int access_for(int flags)
{
	if (flags & O_PATH)
		return 0;
	return ((flags & O_ACCMODE) == O_WRONLY ? 0 : VIRTINE_READ) |
	       (flags & (O_ACCMODE | O_CREAT | O_TRUNC) ? VIRTINE_WRITE : 0);
}

/* The guest can never make a file set-user-ID. */
static mode_t permissions(const struct process *process, uint64_t mode)
{
	return mode & ACCESSPERMS & ~process->task.umask;
}

/* A folder on the way has no descriptor. */
static long make_file(struct process *process, const struct place *place, int flags, mode_t mode,
                      struct file **made)
{
	struct file file = { .kind = FILE_FOLDER, .is_own = true, .flags = flags, .host = -1 };
	struct stat status;

	if (place->kind == PLACE_DEVICE)
		file.kind = place->number;
	if (place->kind == PLACE_GRANTED) {
		const long fd = lookup_open(process, place, flags, mode);

		if (fd < 0)
			return fd;
		file.host = (int)fd;
		if (syscall(SYS_fstat, fd, &status) < 0 || !S_ISDIR(status.st_mode))
			file.kind = FILE_REGULAR;
	}
	if (file.kind == FILE_FOLDER && !(file.path = strdup(place->path))) {
		if (file.host >= 0)
			close(file.host);
		return -ENOMEM;
	}
	*made = files_make(&process->task.files, file);
	return *made ? 0 : -EMFILE;
}

static long open_path(struct process *process, int at, uint64_t address, int flags, uint64_t mode)
{
	struct files *files = &process->task.files;
	struct file *file = NULL;
	struct place place;
	long result;

	if ((flags & O_TMPFILE) == O_TMPFILE)
		return -EOPNOTSUPP;
	flags &= flags & O_PATH ? PATH_FLAGS : OPEN_FLAGS;
	result = lookup(process, at, address, access_for(flags), &place);
	if (result < 0)
		return result;
	if (place.kind == PLACE_STREAM) {
		file = files_find(files, place.number);
		return file ? files_add(files, file, 0) : -ENOENT;
	}
	if (place.grant && grant_is_spent(place.grant, process->call.grants_used))
		return process_deny(process, "the folder of %.300s is granted for one use", place.path);
	result = make_file(process, &place, flags, permissions(process, mode), &file);
	if (result == 0 && place.grant)
		grant_use(place.grant, &process->call.grants_used);
	return result < 0 ? result : files_add(files, file, 0);
}

static long stat_path(struct process *process, int at, uint64_t address, uint64_t to, int flags)
{
	struct files *files = &process->task.files;
	const struct file *known = at == AT_FDCWD ? files_directory(files) : files_find(files, at);
	struct file file = { .kind = FILE_FOLDER, .host = -1 };
	struct place place;
	long result;

	if (flags & AT_EMPTY_PATH && (!address || space_string(&process->space, address, 1)))
		return known ? descriptors_stat(process, known, to) : -EBADF;
	result = lookup(process, at, address, 0, &place);
	if (result < 0)
		return result;
	if (place.kind == PLACE_STREAM) {
		known = files_find(files, place.number);
		return known ? descriptors_stat(process, known, to) : -ENOENT;
	}
	if (place.kind == PLACE_DEVICE)
		file.kind = place.number;
	if (place.kind != PLACE_GRANTED)
		return descriptors_stat(process, &file, to);
	result = lookup_open(process, &place, O_PATH | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0), 0);
	if (result < 0)
		return result;
	file.host = (int)result;
	result = descriptors_stat(process, &file, to);
	close(file.host);
	return result;
}

/* To ask about access that is not granted is no offence: the answer is no. */
static long check_access(struct process *process, int at, uint64_t address, int mode)
{
	struct place place;
	long fd, result = lookup(process, at, address, 0, &place);

	if (result < 0 || place.kind != PLACE_GRANTED)
		return place.kind == PLACE_ON_THE_WAY && mode & (R_OK | W_OK) ? -EACCES : result;
	fd = lookup_open(process, &place, O_PATH, 0);
	if (fd < 0)
		return fd;
	result = or_errno(syscall(SYS_faccessat2, fd, "", mode, AT_EMPTY_PATH | AT_EACCESS));
	close((int)fd);
	if ((mode & R_OK && !(place.grant->given.flags & VIRTINE_READ)) ||
	    (mode & W_OK && !(place.grant->given.flags & VIRTINE_WRITE)))
		return -EACCES;
	return result;
}

static long read_link(struct process *process, int at, uint64_t address, uint64_t to, int room)
{
	char target[PATH_MAX];
	struct place place;
	long fd, size = lookup(process, at, address, 0, &place);

	if (size < 0 || place.kind != PLACE_GRANTED || room <= 0)
		return size < 0 ? size : -EINVAL;
	fd = lookup_open(process, &place, O_PATH | O_NOFOLLOW, 0);
	if (fd < 0)
		return fd;
	size = readlinkat((int)fd, "", target, MIN((size_t)room, sizeof(target)));
	close((int)fd);
	return size < 0 ? -EINVAL : process_put(process, to, target, size) ?: size;
}

static long change_directory(struct process *process, uint64_t address)
{
	struct file *folder = NULL;
	struct place place;
	long result = lookup(process, AT_FDCWD, address, 0, &place);

	if (result < 0 || place.kind == PLACE_DEVICE || place.kind == PLACE_STREAM)
		return result < 0 ? result : -ENOTDIR;
	result = make_file(process, &place, O_PATH | O_DIRECTORY, 0, &folder);
	if (result == 0)
		files_set(&process->task.files, &process->task.files.directory, folder);
	return result;
}

static long get_directory(struct process *process, uint64_t to, uint64_t room)
{
	const char *path = files_directory(&process->task.files)->path;
	const size_t size = strlen(*path ? path : "/") + 1;

	return size > room ? -ERANGE : process_put(process, to, *path ? path : "/", size) ?: (long)size;
}

/* A name in a folder, for the calls that make, remove or move one. */
struct entry {
	struct place place;
	const char *name;
};

static long open_entry(struct process *process, int at, uint64_t address, unsigned int access,
                       struct entry *entry)
{
	return lookup_to_change(process, at, address, access, &entry->place)
	               ?: lookup_open_parent(process, &entry->place, &entry->name);
}

/* `mkdir -p` tries each folder on the way, so one that exists needs no grant for writing. */
static long make_folder(struct process *process, int at, uint64_t address, uint64_t mode)
{
	struct entry entry;
	long parent, result = lookup(process, at, address, 0, &entry.place);

	if (result < 0 || entry.place.kind != PLACE_GRANTED || !*entry.place.rest)
		return result < 0 ? result : -EEXIST;
	parent = open_entry(process, at, address, VIRTINE_WRITE, &entry);
	if (parent < 0)
		return parent;
	result = or_errno(mkdirat((int)parent, entry.name, permissions(process, mode)));
	close((int)parent);
	return result;
}

static long remove_entry(struct process *process, int at, uint64_t address, int flags)
{
	struct entry entry;
	long result, parent = open_entry(process, at, address, VIRTINE_WRITE, &entry);

	if (parent < 0)
		return parent;
	result = or_errno(unlinkat((int)parent, entry.name, flags));
	close((int)parent);
	return result;
}

/* A move could otherwise take a file that may not be read to a folder that may. */
static long move_entry(struct process *process, const uint64_t *a, unsigned int flags)
{
	struct entry from, to;
	long result, new_parent, old_parent;

	if (flags & ~RENAME_NOREPLACE)
		return -EINVAL;
	old_parent = open_entry(process, (int)a[0], a[1], VIRTINE_READ | VIRTINE_WRITE, &from);
	if (old_parent < 0)
		return old_parent;
	result = new_parent = open_entry(process, (int)a[2], a[3], VIRTINE_WRITE, &to);
	if (new_parent >= 0) {
		result = or_errno(renameat2((int)old_parent, from.name, (int)new_parent, to.name, flags));
		close((int)new_parent);
	}
	close((int)old_parent);
	return result;
}

long serve_paths(struct process *process, uint32_t number, const uint64_t *a)
{
	const int at = (int)a[0];

	switch (number) {
	case SYS_open:
		return open_path(process, AT_FDCWD, a[0], (int)a[1], a[2]);
	case SYS_creat:
		return open_path(process, AT_FDCWD, a[0], O_CREAT | O_WRONLY | O_TRUNC, a[1]);
	case SYS_openat:
		return open_path(process, at, a[1], (int)a[2], a[3]);
	case SYS_stat:
	case SYS_lstat:
		return stat_path(process, AT_FDCWD, a[0], a[1],
		                 number == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0);
	case SYS_newfstatat:
		return stat_path(process, at, a[1], a[2], (int)a[3]);
	case SYS_access:
		return check_access(process, AT_FDCWD, a[0], (int)a[1]);
	case SYS_faccessat:
	case SYS_faccessat2:
		return check_access(process, at, a[1], (int)a[2]);
	case SYS_readlink:
		return read_link(process, AT_FDCWD, a[0], a[1], (int)a[2]);
	case SYS_readlinkat:
		return read_link(process, at, a[1], a[2], (int)a[3]);
	case SYS_chdir:
		return change_directory(process, a[0]);
	case SYS_getcwd:
		return get_directory(process, a[0], a[1]);
	case SYS_mkdir:
		return make_folder(process, AT_FDCWD, a[0], a[1]);
	case SYS_mkdirat:
		return make_folder(process, at, a[1], a[2]);
	case SYS_unlink:
	case SYS_rmdir:
		return remove_entry(process, AT_FDCWD, a[0], number == SYS_rmdir ? AT_REMOVEDIR : 0);
	case SYS_unlinkat:
		return remove_entry(process, at, a[1], (int)a[2]);
	case SYS_rename:
		return move_entry(process, (uint64_t[]){ AT_FDCWD, a[0], AT_FDCWD, a[1] }, 0);
	case SYS_renameat:
	case SYS_renameat2:
		return move_entry(process, a, number == SYS_renameat2 ? a[4] : 0);
	default:
		return SYSCALL_UNKNOWN;
	}
}
