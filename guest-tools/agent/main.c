/* hyperfork-agent: runs commands and copies files for the host. See docs/agent.md. */
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/vm_sockets.h>

#include "../cover.h"
#include "frame.h"
#include "server.h"

#define OWN_SOCKET RUNTIME_FOLDER "/agent"
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static int listen_at(const void *address, socklen_t size)
{
	int fd = socket(((const struct sockaddr *)address)->sa_family,
	                SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || (bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0))
		return fd;
	close(fd);
	return -1;
}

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

static noreturn void serve(int vsock_listener, int unix_listener, struct identity *identity)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_IGN);
	setenv("PATH", DEFAULT_PATH, 0);
	server_run(vsock_listener, unix_listener, identity);
}

/* A kernel with no vsock is no fault: `--renew` still has its use. */
static int serve_guest(void)
{
	const struct sockaddr_vm address = { .svm_family = AF_VSOCK,
		                             .svm_cid = VMADDR_CID_ANY,
		                             .svm_port = AGENT_PORT };
	int listener = listen_at(&address, sizeof(address));
	struct identity identity;

	if (listener < 0 && errno != EAFNOSUPPORT) {
		complain("cannot listen on vsock port %d", AGENT_PORT);
		return 1;
	}
	setsid();
	identity_prepare(&identity);
	mkdir(RUNTIME_FOLDER, 0755);
	unlink(OWN_SOCKET);
	serve(listener, listen_privately(OWN_SOCKET), &identity);
}

static int serve_socket(const char *path)
{
	int listener = listen_privately(path);

	if (listener >= 0)
		serve(-1, listener, &(struct identity){ .is_guest = false });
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
	if (argc == 3 && strcmp(argv[1], "--socket") == 0)
		return serve_socket(argv[2]);
	dprintf(STDERR_FILENO, "usage: hyperfork-agent [--renew | --socket PATH]\n");
	return 2;
}
