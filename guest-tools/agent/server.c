#include "server.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/vm_sockets.h>

#include "hand_over.h"
#include "tunnel.h"
#include "worker.h"

enum { LISTENERS = 2, MAX_CALLERS = 1024, RETRY_MS = 100 };
enum { FIRST_CALLER = LISTENERS + 2 * MAX_TUNNELS };

/* A client whose request has not arrived yet. Only addresses are read here; workers read the others. */
struct caller {
	struct client client;
	size_t size;
	struct {
		struct agent_header header;
		char path[sizeof(((struct sockaddr_un *)0)->sun_path)];
	} request;
};

struct server {
	struct identity *identity;
	const struct workplace *place;
	struct rlimit files; /* as it was at the start, for commands */
	size_t count;
	struct pollfd watches[FIRST_CALLER + MAX_CALLERS];
	struct caller callers[MAX_CALLERS];
	struct tunnel tunnels[MAX_TUNNELS];
};

static noreturn void work(const struct server *server, const struct caller *caller)
{
	const int fd = caller->client.fd;
	struct frame *request;

	if (caller->request.header.type == AGENT_HAND_OVER) {
		hand_over(fd, caller->request.path, caller->request.header.size, true);
		_exit(0);
	}
	if (caller->request.header.type == AGENT_SYNC) {
		sync();
		_exit(!frame_send_done(fd, 0));
	}
	request = malloc(sizeof(*request));
	if (!request)
		worker_fail(fd, errno, "cannot hold the request");
	request->header = caller->request.header;
	if (!frame_receive_payload(fd, request))
		_exit(1);
	switch (request->header.type) {
	case AGENT_EXEC:
		serve_exec(&caller->client, request, server->place);
		break;
	case AGENT_SPAWN:
		serve_spawn(fd, request, server->place);
		break;
	case AGENT_PROCESSES:
		serve_processes(fd, server->place);
		break;
	case AGENT_PROCESS:
		serve_process(fd, request, server->place);
		break;
	case AGENT_GET:
		serve_get(fd, request);
		break;
	case AGENT_PUT:
	case AGENT_PUT_AS:
		serve_put(&caller->client, request);
		break;
	default:
		serve_file(fd, request);
	}
	_exit(0);
}

static void start_worker(const struct server *server, const struct caller *caller)
{
	pid_t worker = worker_fork(caller->client.fd);

	if (worker < 0)
		frame_send_error(caller->client.fd, errno, "the agent cannot start a process");
	if (worker != 0)
		return;
	setrlimit(RLIMIT_NOFILE, &server->files);
	work(server, caller);
}

static void dispatch(struct server *server, struct caller *caller)
{
	const struct agent_header *header = &caller->request.header;
	const int fd = caller->client.fd;

	if (server->identity->is_guest)
		date_follow_host(&server->identity->lasting->booted);
	if (header->type != AGENT_CHECK_DATE && header->type != AGENT_SYNC)
		identity_renew(server->identity);
	caller->client.generation = server->identity->lasting->generation;
	switch (header->type) {
	case AGENT_CHECK_DATE:
	case AGENT_CHECK_MOUNTS:
		frame_send_done(fd, 0);
		break;
	case AGENT_PING:
		if (header->size)
			frame_send_error(fd, EPROTO, "a ping must be empty");
		else
			frame_send_done(fd, AGENT_VERSION);
		break;
	case AGENT_HAND_OVER:
		if (!hand_over(fd, caller->request.path, header->size, false))
			start_worker(server, caller);
		break;
	case AGENT_TUNNEL:
		if (*server->identity->lasting->hook_failure.text)
			frame_send_error(fd, ECANCELED, "a hook failed: %s",
			                 server->identity->lasting->hook_failure.text);
		else
			tunnel_open(server->tunnels, fd, caller->request.path, header->size);
		break;
	case AGENT_EXEC:
	case AGENT_GET:
	case AGENT_PUT:
	case AGENT_PUT_AS:
	case AGENT_SYNC:
	case AGENT_SPAWN:
	case AGENT_PROCESSES:
	case AGENT_PROCESS:
	case AGENT_STAT:
	case AGENT_LIST:
	case AGENT_REMOVE:
	case AGENT_MKDIR:
		start_worker(server, caller);
		break;
	default:
		frame_send_error(fd, EOPNOTSUPP,
		                 "the agent has no request %u; build the image again to update it",
		                 header->type);
	}
}

static size_t missing_bytes(const struct caller *caller)
{
	const struct agent_header *header = &caller->request.header;
	bool has_path = caller->size >= sizeof(*header) &&
	                (header->type == AGENT_HAND_OVER || header->type == AGENT_TUNNEL) &&
	                header->size <= sizeof(caller->request.path);

	return sizeof(*header) + (has_path ? header->size : 0) - caller->size;
}

/* Returns false if more has to come. Otherwise the caller is dealt with, and closed. */
static bool hear(struct server *server, struct caller *caller)
{
	ssize_t size = 1;

	while (size > 0 && missing_bytes(caller)) {
		size = recv(caller->client.fd, (char *)&caller->request + caller->size, missing_bytes(caller),
		            MSG_DONTWAIT);
		caller->size += MAX(size, 0);
	}
	if (size < 0 && errno == EAGAIN)
		return false;
	if (size > 0)
		dispatch(server, caller);
	close(caller->client.fd);
	return true;
}

/* Returns false if the guest is short of descriptors or memory. */
static bool admit(struct server *server, int listener)
{
	struct sockaddr_vm peer = { 0 };
	socklen_t size = sizeof(peer);
	int fd = accept4(listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC);
	const bool by_vsock = peer.svm_family == AF_VSOCK;
	struct caller caller = { .client = { fd, .port = by_vsock ? peer.svm_port : 0 } };

	if (fd < 0)
		return errno == EAGAIN;
	/* With vsock's loopback, any user in the guest could call. */
	if ((by_vsock && peer.svm_cid != VMADDR_CID_HOST) || server->count == MAX_CALLERS) {
		close(fd);
	} else if (!hear(server, &caller)) {
		server->watches[FIRST_CALLER + server->count] = (struct pollfd){ fd, POLLIN, 0 };
		server->callers[server->count++] = caller;
	}
	return true;
}

static void take_turn(struct server *server)
{
	struct pollfd *watches = server->watches + FIRST_CALLER;

	if (poll(server->watches, FIRST_CALLER + server->count, -1) < 0)
		return;
	for (size_t i = 0; i < MAX_TUNNELS; i++)
		tunnel_advance(&server->tunnels[i]);
	for (size_t i = server->count; i-- > 0;) {
		if (!watches[i].revents || !hear(server, &server->callers[i]))
			continue;
		watches[i] = watches[--server->count];
		server->callers[i] = server->callers[server->count];
	}
	for (size_t i = 0; i < LISTENERS; i++)
		if (server->watches[i].revents && !admit(server, server->watches[i].fd))
			poll(NULL, 0, RETRY_MS);
}

void server_run(int vsock_listener, int unix_listener, struct identity *identity,
                const struct workplace *place)
{
	struct server *server = calloc(1, sizeof(*server));

	if (!server) {
		complain("cannot start");
		_exit(1);
	}
	server->identity = identity;
	server->place = place;
	server->watches[0] = (struct pollfd){ vsock_listener, POLLIN, 0 };
	server->watches[1] = (struct pollfd){ unix_listener, POLLIN, 0 };
	for (size_t i = 0; i < MAX_TUNNELS; i++)
		tunnel_prepare(&server->tunnels[i], &server->watches[LISTENERS + 2 * i]);
	getrlimit(RLIMIT_NOFILE, &server->files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ server->files.rlim_max, server->files.rlim_max });
	for (;;)
		take_turn(server);
}
