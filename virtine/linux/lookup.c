#include "linux/lookup.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/util.h"
#include "linux/syscalls.h"

enum { RACE_TRIES = 16 };

static const struct builtin {
	const char *pattern;
	enum place_kind kind;
	int number;
} builtins[] = {
	{ "/dev/null", PLACE_DEVICE, FILE_NULL },
	{ "/dev/zero", PLACE_DEVICE, FILE_ZERO },
	{ "/dev/random", PLACE_DEVICE, FILE_RANDOM },
	{ "/dev/urandom", PLACE_DEVICE, FILE_RANDOM },
	{ "/dev/stdin", PLACE_STREAM, STDIN_FILENO },
	{ "/dev/stdout", PLACE_STREAM, STDOUT_FILENO },
	{ "/dev/stderr", PLACE_STREAM, STDERR_FILENO },
	{ "/dev/tty", PLACE_ABSENT, 0 },
	{ "/proc/self/exe", PLACE_ABSENT, 0 },
	{ "/proc/self/maps", PLACE_ABSENT, 0 },
	{ "/proc/self/cgroup", PLACE_ABSENT, 0 },
	{ "/proc/stat", PLACE_ABSENT, 0 },
	{ "/proc/sys/*", PLACE_ABSENT, 0 },
};

/* These are absent too, unless they are granted. */
static const char *const library_files[] = {
	"/etc/localtime",       "/usr/share/zoneinfo/*",    "/usr/lib/locale/*", "/usr/share/locale/*",
	"/usr/lib*/gconv/*",    "/sys/devices/system/cpu*", "/sys/kernel/mm/*",  "/usr/lib/ssl/openssl.cnf",
	"/etc/ssl/openssl.cnf", "/etc/nsswitch.conf",       "/sys/fs/cgroup/*",
};

static const struct grant *grant_at(const struct process *process, size_t index)
{
	const struct policy *own = &process->rules->policy, *extra = &process->call.extra;

	if (index < extra->count)
		return &extra->grants[index];
	return index - extra->count < own->count ? &own->grants[index - extra->count] : NULL;
}

/* Of the grants that cover a path with that access, the one for the deepest folder. */
static const struct grant *find_grant(const struct process *process, const char *path, unsigned int access)
{
	const struct grant *best = NULL, *grant;

	for (size_t i = 0; (grant = grant_at(process, i)); i++)
		if (grant->given.kind == VIRTINE_FOLDER && (grant->given.flags & access) == access &&
		    path_under(path, grant->given.name) &&
		    (!best || strlen(grant->given.name) > strlen(best->given.name)))
			best = grant;
	return best;
}

static bool is_on_the_way(const struct process *process, const char *path)
{
	const struct grant *grant;

	for (size_t i = 0; (grant = grant_at(process, i)); i++)
		if (grant->given.kind == VIRTINE_FOLDER && path_under(grant->given.name, path))
			return true;
	return path_under(process->rules->directory, path) || !*path || !strcmp(path, "/dev");
}

static long open_beneath(const struct grant *grant, const char *rest, int flags, mode_t mode)
{
	const struct open_how how = { .flags = flags | O_CLOEXEC,
		                      .mode = flags & O_CREAT ? mode : 0,
		                      .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS };
	long fd = -EAGAIN;

	/* The kernel gives up on ".." if anything on the host is renamed meanwhile. */
	for (int tries = 0; tries < RACE_TRIES && (fd == -EAGAIN || fd == -EINTR); tries++)
		fd = or_errno(syscall(SYS_openat2, grant->folder, *rest ? rest : ".", &how, sizeof(how)));
	return fd;
}

/* Whether ".." takes the path's last part off. After a symbolic link, only the host knows where it leads. */
static bool can_step_back(const struct process *process, const char *path)
{
	const struct grant *grant = find_grant(process, path, 0);
	long fd;

	if (!grant)
		return true;
	if (!strcmp(basename(path), ".."))
		return false;
	fd = open_beneath(grant, path_under(path, grant->given.name), O_PATH | O_DIRECTORY | O_NOFOLLOW, 0);
	return fd >= 0 && close((int)fd) == 0;
}

static long join(const struct process *process, char path[PATH_MAX], const char *more)
{
	for (size_t size; *more; more += size + (more[size] == '/')) {
		size = strcspn(more, "/");
		if (size == 2 && !memcmp(more, "..", 2) && !can_step_back(process, path)) {
			if (strlen(path) + sizeof("/..") > PATH_MAX)
				return -ENAMETOOLONG;
			memcpy(path + strlen(path), "/..", sizeof("/.."));
		} else if (!path_step(path, more, size)) {
			return -ENAMETOOLONG;
		}
	}
	return 0;
}

static enum place_kind classify(const struct process *process, struct place *place, unsigned int access)
{
	for (size_t i = 0; i < ARRAY_SIZE(builtins); i++) {
		place->number = builtins[i].number;
		if (!fnmatch(builtins[i].pattern, place->path, 0))
			return builtins[i].kind;
	}
	place->grant = find_grant(process, place->path, access);
	if (place->grant) {
		place->rest = path_under(place->path, place->grant->given.name);
		return PLACE_GRANTED;
	}
	if (!access && is_on_the_way(process, place->path))
		return PLACE_ON_THE_WAY;
	for (size_t i = 0; i < ARRAY_SIZE(library_files); i++)
		if (!(access & VIRTINE_WRITE) && !fnmatch(library_files[i], place->path, 0))
			return PLACE_ABSENT;
	return PLACE_DENIED;
}

static long deny(struct process *process, const struct place *place)
{
	return process_deny(process, "%.300s is not in a folder that is granted for that",
	                    *place->path ? place->path : "/");
}

long lookup(struct process *process, int at, uint64_t address, unsigned int access, struct place *place)
{
	const char *given = space_string(&process->space, address, PATH_MAX);
	struct files *files = &process->task.files;
	const struct file *base = at == AT_FDCWD ? files_directory(files) : files_find(files, at);

	*place = (struct place){ 0 };
	if (!given)
		return space_read(&process->space, address, PATH_MAX) ? -ENAMETOOLONG : -EFAULT;
	if (!*given)
		return -ENOENT;
	if (*given != '/' && (!base || base->kind != FILE_FOLDER))
		return base ? -ENOTDIR : -EBADF;
	copy_text(place->path, *given == '/' ? "" : base->path);
	if (join(process, place->path, given) < 0)
		return -ENAMETOOLONG;
	place->ends_in_slash = !*basename(given);
	place->ends_in_dot = !strcmp(basename(given), ".") || !strcmp(basename(given), "..");
	place->kind = classify(process, place, access);
	if (place->kind == PLACE_ABSENT)
		return -ENOENT;
	return place->kind == PLACE_DENIED ? deny(process, place) : 0;
}

long lookup_to_change(struct process *process, int at, uint64_t address, unsigned int access,
                      struct place *place)
{
	const long result = lookup(process, at, address, access, place);

	if (result < 0 || place->kind != PLACE_GRANTED)
		return result ?: -EPERM;
	if (place->grant->given.flags & VIRTINE_ONCE)
		return process_deny(process, "the folder of %.300s is granted only to open one file",
		                    place->path);
	return 0;
}

/* /proc would show the guest the caller's own memory. */
static long open_checked(struct process *process, const struct place *place, int flags, mode_t mode,
                         bool must_be_plain)
{
	const long fd = open_beneath(place->grant, place->rest, flags, mode);
	struct statfs system;
	struct stat status;

	if (fd == -EXDEV)
		return process_deny(process, "%.300s leads out of its granted folder", place->path);
	if (fd < 0)
		return fd;
	if (fstatfs((int)fd, &system) == 0 && system.f_type != PROC_SUPER_MAGIC &&
	    syscall(SYS_fstat, fd, &status) == 0 &&
	    (!must_be_plain || S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode)))
		return fd;
	close((int)fd);
	return process_deny(process, "%.300s is a special file, which no folder's grant covers", place->path);
}

/* Merely to open a device or a FIFO can disturb it, so it is looked at first. */
long lookup_open(struct process *process, const struct place *place, int flags, mode_t mode)
{
	const bool must_be_folder = place->ends_in_slash || place->ends_in_dot;
	const int shape = (flags & O_NOFOLLOW) | (must_be_folder ? O_DIRECTORY : 0);
	long fd;

	if (flags & O_PATH)
		return open_checked(process, place, flags | shape, 0, false);
	if (flags & O_CREAT && must_be_folder)
		return -EISDIR;
	fd = open_checked(process, place, O_PATH | shape, 0, true);
	if (fd < 0 && fd != -ENOENT)
		return fd;
	if (fd >= 0)
		close((int)fd);
	return open_checked(process, place, flags | shape | O_NONBLOCK | O_NOCTTY, mode, true);
}

long lookup_open_parent(struct process *process, struct place *place, const char **name)
{
	char *slash;

	if (!*place->rest || place->ends_in_dot || !strcmp(basename(place->rest), ".."))
		return -EBUSY;
	slash = strrchr(place->path, '/');
	if (place->ends_in_slash && strlen(place->path) + 1 == PATH_MAX)
		return -ENAMETOOLONG;
	if (place->ends_in_slash)
		memcpy(slash + strlen(slash), "/", sizeof("/"));
	*name = slash + 1;
	*slash = '\0';
	if (place->rest > slash)
		place->rest = slash;
	return open_checked(process, place, O_PATH | O_DIRECTORY, 0, false);
}
