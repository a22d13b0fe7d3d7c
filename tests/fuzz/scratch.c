#include "scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "fuzz.h"

static char path[PATH_MAX], origin[PATH_MAX];

static void allow(int rules, const char *place, uint64_t access)
{
	struct landlock_path_beneath_attr rule = { access, open(place, O_PATH | O_CLOEXEC) };

	require(syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0);
	close(rule.parent_fd);
}

/* Before its second version Landlock refuses every move between folders, which would hide code. */
static void forbid_other_writes(void)
{
	const struct landlock_ruleset_attr writes = {
		.handled_access_fs = (2 * LANDLOCK_ACCESS_FS_REFER - 1) &
		                     ~(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |
		                       LANDLOCK_ACCESS_FS_READ_DIR),
	};
	int rules = (int)syscall(SYS_landlock_create_ruleset, &writes, sizeof(writes), 0);

	if (rules < 0)
		return;
	allow(rules, path, writes.handled_access_fs);
	allow(rules, origin, writes.handled_access_fs);
	allow(rules, "/dev/null", LANDLOCK_ACCESS_FS_WRITE_FILE);
	require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	        syscall(SYS_landlock_restrict_self, rules, 0) == 0);
	close(rules);
}

/* An input may have made folders that cannot be entered, and paths too long to spell. */
static void empty_folder(int parent, const char *name) // NOLINT(misc-no-recursion)
{
	DIR *folder;

	fchmodat(parent, name, S_IRWXU, 0);
	folder = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	require(folder);
	for (struct dirent *entry; (entry = readdir(folder));) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
		    unlinkat(dirfd(folder), entry->d_name, 0) == 0)
			continue;
		empty_folder(dirfd(folder), entry->d_name);
		require(unlinkat(dirfd(folder), entry->d_name, AT_REMOVEDIR) == 0);
	}
	closedir(folder);
}

static void remove_scratch(void)
{
	rmdir(path);
}

void scratch_create(void)
{
	snprintf(path, sizeof(path), "%s/lkvm-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	require(getcwd(origin, sizeof(origin)) && mkdtemp(path));
	require(setenv("HOME", path, 1) == 0 && setenv("TMPDIR", path, 1) == 0);
	atexit(remove_scratch);
	forbid_other_writes();
}

void scratch_enter(void)
{
	require(chdir(path) == 0);
}

void scratch_leave(void)
{
	empty_folder(AT_FDCWD, path);
	require(chdir(origin) == 0);
}
