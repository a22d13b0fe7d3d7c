#include "ending.h"

#include <errno.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "../port.h"

void complain(const char *action, const char *object)
{
	dprintf(STDERR_FILENO, "init: cannot %s %s: %s\n", action, object, strerror(errno));
}

static bool root_is_disk(void)
{
	struct statfs root;

	return statfs("/", &root) == 0 && root.f_type == EXT4_SUPER_MAGIC;
}

/* A disk is left clean only by a read-only remount, which fails while any process has a file open to write.
 */
static void release_disk(void)
{
	kill(-1, SIGKILL);
	while (wait(NULL) > 0)
		continue;
	if (mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL) < 0)
		complain("unmount", "the root disk");
}

static _Noreturn void end_with(int status, int killing_signal)
{
	if (root_is_disk())
		release_disk();
	sync();
	tcdrain(STDOUT_FILENO);
	if (killing_signal)
		hyperfork_killed(killing_signal);
	hyperfork_done(status);
	if (status != 0)
		dprintf(STDERR_FILENO, "init: powering off with status %d\n", status);
	tcdrain(STDOUT_FILENO);
	reboot(RB_POWER_OFF);
	_exit(status);
}

_Noreturn void end_vm(int status)
{
	end_with(status, 0);
}

_Noreturn void end_vm_as_killed(int signal)
{
	end_with(STATUS_SIGNAL + signal, signal);
}

_Noreturn void fail(const char *action, const char *object)
{
	complain(action, object);
	end_vm(STATUS_INIT_FAILED);
}
