#include "confine/landlock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"

/*
 * The first version refuses every rename from one folder to another. Those after the scopes add only to
 * sockets.
 */
enum { WITH_REFER = 2, WITH_TRUNCATE, WITH_TCP, WITH_DEVICE_IOCTL };
enum { TCP_BIND = 1, TCP_CONNECT = 2, SCOPE_ABSTRACT_SOCKETS = 1, SCOPE_SIGNALS = 2 };

/* struct landlock_ruleset_attr as of Linux 6.12. An older kernel takes it while the rest is zero. */
struct attributes {
	uint64_t files, network, scopes;
};

int landlock_version(void)
{
	long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

	return version < WITH_REFER ? 0 : (int)version;
}

static struct attributes attributes_for(enum ruleset_kind kind, int version)
{
	struct attributes attributes = { .files = 2 * LANDLOCK_ACCESS_FS_REFER - 1 };

	if (version >= WITH_TRUNCATE)
		attributes.files |= RIGHT_TRUNCATE;
	if (kind == RULESET_WRITES) {
		attributes.files &= ~(RIGHTS_READ | LANDLOCK_ACCESS_FS_EXECUTE);
		return attributes;
	}
	if (version >= WITH_DEVICE_IOCTL)
		attributes.files |= RIGHT_DEVICE_IOCTL;
	if (version >= WITH_TCP && kind == RULESET_ALL)
		attributes.network = TCP_BIND | TCP_CONNECT;
	if (version >= LANDLOCK_WITH_SCOPES)
		attributes.scopes = SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS;
	return attributes;
}

int ruleset_open(struct ruleset *ruleset, enum ruleset_kind kind, struct error *error)
{
	const int version = kind == RULESET_NONE ? 0 : landlock_version();
	const struct attributes attributes = attributes_for(kind, version);

	*ruleset = (struct ruleset){ .fd = -1 };
	if (!version)
		return 0;
	ruleset->fd = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);
	ruleset->handled = attributes.files;
	return ruleset->fd < 0 ? fail_errno(error, "cannot make a Landlock ruleset") : 0;
}

int ruleset_grant(const struct ruleset *ruleset, int folder, const char *path, uint64_t rights,
                  struct error *error)
{
	struct landlock_path_beneath_attr rule = { .allowed_access = rights & ruleset->handled };
	int result = 0;

	if (!rule.allowed_access)
		return 0;
	rule.parent_fd = *path ? openat(folder, path, O_PATH | O_CLOEXEC) : dup(folder);
	if (rule.parent_fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
		return 0;
	if (rule.parent_fd < 0 ||
	    syscall(SYS_landlock_add_rule, ruleset->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
		result = fail_errno(error, "cannot have Landlock allow %s", *path ? path : "a folder");
	fd_close(&(int){ rule.parent_fd });
	return result;
}

int ruleset_enforce(struct ruleset *ruleset, struct error *error)
{
	int result = 0;

	if (ruleset->fd >= 0 && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	                         syscall(SYS_landlock_restrict_self, ruleset->fd, 0) < 0))
		result = fail_errno(error,
		                    "cannot confine the VM, which only --no-confine does without: Landlock");
	fd_close(&ruleset->fd);
	return result;
}
