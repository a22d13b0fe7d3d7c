/*
 * For a root that shows the host's programs. As the first process this mounts the shared folders and becomes
 * the init that images have. That runs it again to become the agent, and to become the command, each in the
 * right folder.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "../../kvmtool/protocol/rootfs_abi.h"
#include "../port.h"

#define NEW_ROOT "/root"
#define AGENT RUN_TOOLS "/hyperfork-agent"
#define ROOTS_SCRIPT "/virt/sandbox.sh"

enum { STATUS_INIT_FAILED = 125, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };
enum { INPUT = 1, FOLDER, HOST_FILE, WORDS };

static _Noreturn void give_up(const char *action, const char *object)
{
	const char *remedy = errno == ENODEV ? "; use a kernel with 9p over virtio built in" : "";

	dprintf(STDERR_FILENO, "init: cannot %s %s: %s%s\n", action, object, strerror(errno), remedy);
	tcdrain(STDERR_FILENO);
	hyperfork_done(STATUS_INIT_FAILED);
	_exit(STATUS_INIT_FAILED);
}

static void mount_or_give_up(const char *source, const char *path, const char *type, unsigned long flags,
                             const char *options)
{
	mkdir(path, 0755);
	if (mount(source, path, type, flags, options) < 0)
		give_up("mount", path);
}

/* A root that kvmtool made has no link to the command yet. */
static void enter_named_root(void)
{
	mount_or_give_up(ROOT_TAG, NEW_ROOT, "9p", 0, MOUNT_OPTIONS);
	mount_or_give_up(RUN_FOLDER, NEW_ROOT RUN_FOLDER, NULL, MS_BIND, NULL);
	if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		give_up("enter", "the root");
	mkdir(COMMAND_FOLDER, 0755);
	if (symlink(RUN_COMMAND, COMMAND_LINK) < 0 && errno != EEXIST)
		give_up("make", COMMAND_LINK);
}

static _Noreturn void prepare_system(void)
{
	if (access(RUN_HAS_ROOT, F_OK) == 0)
		enter_named_root();
	mount_or_give_up(HOST_TAG, HOST_FOLDER, "9p", MS_RDONLY | MS_NODEV, MOUNT_OPTIONS);
	execl(RUN_INSTALLED "/init", "init", NULL);
	give_up("run", RUN_INSTALLED "/init");
}

/* With no terminal at the other end, bytes pass as they are. */
static void suit_console_to(const char *input)
{
	struct termios modes;

	if (!strcmp(input, INPUT_TERMINAL) || tcgetattr(STDIN_FILENO, &modes) < 0)
		return;
	cfmakeraw(&modes);
	tcsetattr(STDIN_FILENO, TCSANOW, &modes);
	if (!strcmp(input, INPUT_NONE)) {
		close(STDIN_FILENO);
		open("/dev/null", O_RDONLY);
	}
}

/* A bare name means the host's file only if there is no such program, as in a shell it would not. */
static int run(const char *host_file, char **words)
{
	int error = ENOENT;

	if (!*host_file || !strchr(words[0], '/')) {
		execvp(words[0], words);
		error = errno;
	}
	if (*host_file && error == ENOENT) {
		execvp(host_file, words);
		error = errno;
	}
	dprintf(STDERR_FILENO, "init: cannot run %s: %s\n", words[0], strerror(error));
	return error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

int main(int argc, char **argv)
{
	bool is_agent;

	if (getpid() == 1)
		prepare_system();
	if (argc <= FOLDER) {
		dprintf(STDERR_FILENO, "init: only lkvm starts this program; see lkvm help sandbox\n");
		return STATUS_INIT_FAILED;
	}
	is_agent = !strcmp(argv[INPUT], START_AGENT);
	if (chdir(argv[FOLDER]) < 0 && !is_agent)
		dprintf(STDERR_FILENO, "init: staying in /, for want of %s: %s\n", argv[FOLDER],
		        strerror(errno));
	if (is_agent) {
		execl(AGENT, AGENT, argv[FOLDER + 1], NULL);
		return errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
	}
	suit_console_to(argv[INPUT]);
	if (argc > WORDS)
		return run(argv[HOST_FILE], argv + WORDS);
	return run("", (char *[]){ "/bin/sh", access(ROOTS_SCRIPT, F_OK) == 0 ? ROOTS_SCRIPT : NULL, NULL });
}
