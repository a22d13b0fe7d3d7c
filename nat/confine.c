#include "confine.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "confine/calls.h"
#include "confine/landlock.h"
#include "confine/privilege.h"

#define RESOLVER "/etc/resolv.conf"

void confine_nat(void)
{
	struct ruleset ruleset;
	struct error error;

	if (capabilities_limit(0, &error) < 0 || ruleset_open(&ruleset, RULESET_FILES, &error) < 0 ||
	    ruleset_grant(&ruleset, AT_FDCWD, RESOLVER, LANDLOCK_ACCESS_FS_READ_FILE, &error) < 0 ||
	    ruleset_enforce(&ruleset, &error) < 0 || calls_limit_to_nat(&error) < 0)
		die(EXIT_FATAL, "%s", error.text);
}

bool resolver_is_readable(void)
{
	int fd = open(RESOLVER, O_RDONLY | O_CLOEXEC);
	const bool readable = fd >= 0 || errno != EACCES;

	fd_close(&fd);
	return readable;
}
