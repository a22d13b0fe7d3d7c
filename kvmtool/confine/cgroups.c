#include "confine/cgroups.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folder.h"
#include "base/util.h"

#define PREFIX "lkvm-"

struct cgroup_path {
	char text[64];
};

static struct cgroup_path path_of(const struct cgroups *cgroups, uint32_t number, const char *file)
{
	struct cgroup_path path;

	snprintf(path.text, sizeof(path.text), PREFIX "%d-%u/%s", cgroups->keeper, number, file);
	return path;
}

static int write_text(int folder, const char *path, const char *text)
{
	int fd = openat(folder, path, O_WRONLY | O_CLOEXEC);
	ssize_t written = fd < 0 ? -1 : write(fd, text, strlen(text));

	fd_close(&fd);
	return written < 0 ? -1 : 0;
}

static int set(const struct cgroups *cgroups, uint32_t number, const char *file, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, value);
	return write_text(cgroups->folder, path_of(cgroups, number, file).text, text);
}

static int enable(int folder, const char *path, const char *change, struct error *error)
{
	if (write_text(folder, "cgroup.subtree_control", change) == 0)
		return 0;
	if (errno == ENOENT)
		return fail(
			error,
			"the cgroup %s has no %s controller; write %s to cgroup.subtree_control in its parent",
			path, change + 1, change);
	if (errno == EBUSY || errno == EOPNOTSUPP)
		return fail(error, "the cgroup %s has processes of its own; give --cgroup an empty one",
		            path);
	return fail_errno(error, "cannot turn on the %s controller in %s", change + 1, path);
}

static int enable_for(const struct cgroups *cgroups, struct clone_limits limits, struct error *error)
{
	if (limits.memory && enable(cgroups->folder, cgroups->path, "+memory", error) < 0)
		return -1;
	return limits.cpu_us ? enable(cgroups->folder, cgroups->path, "+cpu", error) : 0;
}

/* Those with our own pid are an earlier keeper's. One that still has a process stays. */
static int remove_leftover(int folder, char *name, void *context)
{
	const struct cgroups *cgroups = context;
	char *rest;
	const pid_t keeper = (pid_t)strtol(name + strlen(PREFIX), &rest, 10);

	if (keeper > 0 && *rest == '-' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")] &&
	    (keeper == cgroups->keeper || (kill(keeper, 0) < 0 && errno == ESRCH)))
		unlinkat(folder, name, AT_REMOVEDIR);
	return 0;
}

int cgroups_open(struct cgroups *cgroups, const char *path, struct clone_limits limits, struct error *error)
{
	struct statfs mount;

	*cgroups = (struct cgroups){ .folder = -1, .path = path, .limits = limits, .keeper = getpid() };
	if (!path)
		return 0;
	cgroups->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (cgroups->folder < 0 || fstatfs(cgroups->folder, &mount) < 0 ||
	    mount.f_type != CGROUP2_SUPER_MAGIC)
		return fail(
			error,
			"%s is not a cgroup; make one with mkdir under /sys/fs/cgroup, and give it to --cgroup",
			path);
	if (faccessat(cgroups->folder, ".", W_OK, AT_EACCESS) < 0)
		return fail(error,
		            "cannot write to the cgroup %s: %s; give --cgroup one that is delegated to you",
		            path, strerror(errno));
	if (enable_for(cgroups, limits, error) < 0)
		return -1;
	folder_scan(cgroups->folder, PREFIX "*", remove_leftover, cgroups);
	return 0;
}

/* Swap would be a way round the limit. A host may have none, and then lacks the file. */
static int set_limits(const struct cgroups *cgroups, uint32_t number, const struct clone_limits *limits)
{
	if (limits->memory && (set(cgroups, number, "memory.max", limits->memory) < 0 ||
	                       set(cgroups, number, "memory.oom.group", 1) < 0 ||
	                       (set(cgroups, number, "memory.swap.max", 0) < 0 && errno != ENOENT)))
		return -1;
	return limits->cpu_us ? set(cgroups, number, "cpu.max", limits->cpu_us) : 0;
}

static int make(struct cgroups *cgroups, uint32_t *number)
{
	const mode_t mask = umask(0022);
	int result;

	do {
		*number = ++cgroups->last_number;
		result = mkdirat(cgroups->folder, path_of(cgroups, *number, "").text, 0755);
	} while (result < 0 && errno == EEXIST);
	umask(mask);
	return result;
}

int cgroups_add(struct cgroups *cgroups, pid_t pid, struct clone_limits limits, uint32_t *number,
                struct error *error)
{
	/* The controllers for the family's own limits are on already. */
	const struct clone_limits further = { cgroups->limits.memory ? 0 : limits.memory,
		                              cgroups->limits.cpu_us ? 0 : limits.cpu_us };

	*number = 0;
	if (cgroups->folder < 0)
		return 0;
	if (enable_for(cgroups, further, error) < 0)
		return -1;
	if (make(cgroups, number) < 0 || set_limits(cgroups, *number, &limits) < 0)
		error_set(
			error,
			"cannot make the clone's cgroup: %s; see that the one given to --cgroup is still there, and has room",
			strerror(errno));
	else if (cgroups_move(cgroups, *number, pid, error) == 0)
		return 0;
	cgroups_retire(cgroups, *number);
	cgroups_sweep(cgroups);
	return -1;
}

int cgroups_move(const struct cgroups *cgroups, uint32_t number, pid_t pid, struct error *error)
{
	if (!number || set(cgroups, number, "cgroup.procs", pid) == 0)
		return 0;
	return fail(
		error,
		"cannot move the clone into its cgroup: %s; start lkvm inside the delegated tree that holds --cgroup",
		strerror(errno));
}

static bool has_had(const struct cgroups *cgroups, uint32_t number, const char *none)
{
	char events[512] = "";
	int fd;

	if (!number)
		return false;
	fd = openat(cgroups->folder, path_of(cgroups, number, "memory.events").text, O_RDONLY | O_CLOEXEC);
	(void)!read(fd, events, sizeof(events) - 1);
	fd_close(&fd);
	return *events && !strstr(events, none);
}

/* The host's own lack of memory counts as "oom_kill" too, but not as "oom". */
bool cgroups_hit_memory_limit(const struct cgroups *cgroups, uint32_t number)
{
	return has_had(cgroups, number, "\noom 0\n");
}

bool cgroups_had_oom_kill(const struct cgroups *cgroups, uint32_t number)
{
	return has_had(cgroups, number, "\noom_kill 0\n");
}

void cgroups_retire(struct cgroups *cgroups, uint32_t number)
{
	uint32_t *spent =
		number ? reallocarray(cgroups->spent, cgroups->spent_count + 1, sizeof(*spent)) : NULL;

	if (!spent)
		return;
	cgroups->spent = spent;
	spent[cgroups->spent_count++] = number;
}

void cgroups_sweep(struct cgroups *cgroups)
{
	for (size_t i = cgroups->spent_count; i--;)
		if (unlinkat(cgroups->folder, path_of(cgroups, cgroups->spent[i], "").text, AT_REMOVEDIR) ==
		            0 ||
		    errno != EBUSY)
			cgroups->spent[i] = cgroups->spent[--cgroups->spent_count];
}
