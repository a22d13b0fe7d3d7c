/* A Landlock ruleset: the files that a process may reach. On a host without Landlock all of this succeeds. */
#pragma once

#include <linux/landlock.h>
#include <stdint.h>

#include "base/error.h"

#define RIGHT_TRUNCATE (UINT64_C(1) << 14)
#define RIGHT_DEVICE_IOCTL (UINT64_C(1) << 15)

#define RIGHTS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define RIGHTS_USE_FILE (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | RIGHT_TRUNCATE)
#define RIGHTS_KEEP_FILES                                                                                    \
	(RIGHTS_USE_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_MAKE_REG |                       \
	 LANDLOCK_ACCESS_FS_REMOVE_FILE)
#define RIGHTS_CHANGE_TREE                                                                                   \
	(RIGHTS_KEEP_FILES | LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_DIR |                   \
	 LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SOCK |         \
	 LANDLOCK_ACCESS_FS_REFER)

enum ruleset_kind {
	RULESET_NONE,   /* limits nothing */
	RULESET_WRITES, /* leaves reading and running programs free */
	RULESET_FILES,  /* also shuts out signals and abstract sockets that lead outside */
	RULESET_ALL,    /* also TCP */
};

struct ruleset {
	int fd; /* -1 if it limits nothing */
	uint64_t handled;
};

enum { LANDLOCK_WITH_SCOPES = 6 };

/* The host's version of Landlock, or 0 if it has none that can be used. */
int landlock_version(void);

int ruleset_open(struct ruleset *ruleset, enum ruleset_kind kind, struct error *error);

/*
 * Grants rights on a file, or on all beneath a folder. `path` is as for openat(2), or empty for `folder`
 * itself. One that is missing or out of reach is passed over.
 */
int ruleset_grant(const struct ruleset *ruleset, int folder, const char *path, uint64_t rights,
                  struct error *error);

/* Binds the caller, which has one thread, and its descendants; and closes the ruleset. */
int ruleset_enforce(struct ruleset *ruleset, struct error *error);
