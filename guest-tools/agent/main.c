/* hyperfork-agent: runs commands and copies files for the host. See docs/reference/agent.md. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "../system/cover.h"
#include "../system/listener.h"
#include "../system/names.h"
#include "../system/parameters.h"
#include "../system/resources.h"
#include "../system/settings.h"
#include "frame.h"
#include "mounts.h"
#include "oom.h"
#include "server.h"

#define OWN_SOCKET RUNTIME_FOLDER "/agent"
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static struct sockaddr_un unix_address(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (strlen(path) >= sizeof(address.sun_path)) {
		errno = ENAMETOOLONG;
		complain("cannot use %s", path);
		exit(1);
	}
	memcpy(address.sun_path, path, strlen(path));
	return address;
}

static int listen_privately(const char *path)
{
	const struct sockaddr_un address = unix_address(path);
	mode_t mask = umask(0177);
	int fd = listen_at(&address, sizeof(address));

	umask(mask);
	return fd;
}

static noreturn void serve(int vsock_listener, int unix_listener, struct identity *identity,
                           const struct workplace *place)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_IGN);
	setenv("PATH", DEFAULT_PATH, 0);
	server_run(vsock_listener, unix_listener, identity, place);
}

static int take_listener(void)
{
	const char *number = getenv(LISTENER_VARIABLE);
	const int fd = number ? (int)strtol(number, NULL, 10) : -1;

	unsetenv(LISTENER_VARIABLE);
	return fd > STDERR_FILENO && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? fd : listen_for_host();
}

static int read_settings_and_mount(struct settings *settings)
{
	struct parameters parameters;

	if (settings_read(settings) < 0 || parameters_read(&parameters) < 0) {
		complain("cannot hold the image's settings");
		return -1;
	}
	settings->command_is_init &= !parameters.command.count;
	return mounts_make(settings->user);
}

/* Our own init passes these on, and the image's does not. */
static void apply_settings(const struct settings *settings)
{
	if (!settings->command_is_init)
		return;
	if (settings_set_environment(settings) < 0 || (settings->cwd && chdir(settings->cwd) < 0))
		complain("cannot take the image's environment and folder");
}

/*
 * A kernel with no vsock is no fault: `--renew` still has its use. An image's own init keeps its boot_id,
 * since systemd and its journal would take a new one for a reboot.
 */
static int serve_guest(void)
{
	int listener = take_listener();
	struct settings settings;
	struct identity identity;

	if (listener < 0 && errno != EAFNOSUPPORT) {
		complain("cannot listen on vsock port %d", AGENT_PORT);
		return 1;
	}
	setsid();
	mkdir(RUNTIME_FOLDER, 0755);
	if (read_settings_and_mount(&settings) < 0 ||
	    identity_prepare(&identity, settings.command_is_init) < 0)
		return 1;
	apply_settings(&settings);
	resources_raise_limits();
	oom_protect_agent();
	if (identity.is_guest && !identity.lasting->booted)
		identity.lasting->booted = date_begin();
	/* Another init may have named the host. */
	names_complete_hosts();
	unlink(OWN_SOCKET);
	mkdir(SCRATCH_FOLDER, 0700);
	serve(listener, listen_privately(OWN_SOCKET), &identity,
	      &(struct workplace){ settings.user, SCRATCH_FOLDER "/processes" });
}

static int serve_socket(const char *path)
{
	static struct lasting_state lasting;
	int listener = listen_privately(path);
	char journals[PATH_MAX];

	snprintf(journals, sizeof(journals), "%s.processes", path);
	if (listener >= 0)
		serve(-1, listener, &(struct identity){ .lasting = &lasting },
		      &(struct workplace){ .journals = journals });
	complain("cannot listen on %s", path);
	return 1;
}

/* Any request renews a clone's identity before it is answered. */
static int renew(void)
{
	const struct sockaddr_un address = unix_address(OWN_SOCKET);
	int agent = socket(AF_UNIX, SOCK_STREAM, 0);
	char answer;

	if (agent >= 0 && connect(agent, (const struct sockaddr *)&address, sizeof(address)) == 0 &&
	    frame_send(agent, AGENT_PING, "", 0) && read(agent, &answer, 1) == 1)
		return 0;
	complain("--renew needs root and a running agent, at %s", OWN_SOCKET);
	return 1;
}

int main(int argc, char **argv)
{
	/* A socket that took a standard stream's number would be handed to commands. */
	for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
		if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return 1;
	if (argc == 1)
		return serve_guest();
	if (argc == 2 && strcmp(argv[1], "--renew") == 0)
		return renew();
	if (argc == 2 && strcmp(argv[1], "--mount") == 0)
		return read_settings_and_mount(&(struct settings){ 0 }) < 0;
	if (argc == 3 && strcmp(argv[1], "--socket") == 0)
		return serve_socket(argv[2]);
	dprintf(STDERR_FILENO, "usage: hyperfork-agent [--renew | --mount | --socket PATH]\n");
	return 2;
}
