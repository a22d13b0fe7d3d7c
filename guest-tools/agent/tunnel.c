#include "tunnel.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>

enum { CLIENT, SERVER };

void tunnel_prepare(struct tunnel *tunnel, struct pollfd watches[2])
{
	memset(tunnel, 0, offsetof(struct tunnel, in));
	tunnel->watches = watches;
	tunnel->client = tunnel->server = -1;
	watches[CLIENT] = watches[SERVER] = (struct pollfd){ .fd = -1 };
}

static void end(struct tunnel *tunnel)
{
	close(tunnel->client);
	close(tunnel->server);
	tunnel_prepare(tunnel, tunnel->watches);
}

/* A socket with nothing to wait for is left out, or its hang-up would make the loop spin. */
static void watch(struct pollfd *watch, int fd, bool reads, bool writes)
{
	*watch = (struct pollfd){ reads || writes ? fd : -1, (reads ? POLLIN : 0) | (writes ? POLLOUT : 0),
		                  0 };
}

static void set_watches(struct tunnel *tunnel)
{
	watch(&tunnel->watches[CLIENT], tunnel->client, !tunnel->input_ended && !tunnel->in_size,
	      tunnel->out_size);
	watch(&tunnel->watches[SERVER], tunnel->server,
	      tunnel->connected && !tunnel->output_ended && !tunnel->out_size, tunnel->in_size);
}

static int new_socket(int family)
{
	int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd >= 0)
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return fd;
}

/* On loopback the outcome is known by the second call, unless the server's backlog is full. */
static int call(int fd, const void *address, socklen_t size)
{
	if (connect(fd, address, size) == 0 || (errno == EINPROGRESS && connect(fd, address, size) == 0))
		return 0;
	return errno == EALREADY ? 0 : errno;
}

static void connect_to_server(struct tunnel *tunnel)
{
	const uint16_t port = htons(tunnel->port);
	const struct sockaddr_in v4 = { AF_INET, port, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	const struct sockaddr_in6 v6 = { AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int other;

	tunnel->connected = true;
	tunnel->code = call(tunnel->server, &v4, sizeof(v4));
	if (tunnel->code == ECONNREFUSED && (other = new_socket(AF_INET6)) >= 0) {
		close(tunnel->server);
		tunnel->server = other;
		if (call(other, &v6, sizeof(v6)) == 0)
			tunnel->code = 0;
	}
	tunnel->output_ended = tunnel->code;
}

/* These three return false if the client has gone. */
static bool read_client(struct tunnel *tunnel)
{
	ssize_t size = recv(tunnel->client, tunnel->in, sizeof(tunnel->in), MSG_DONTWAIT);

	if (size < 0)
		return errno == EAGAIN;
	if (size == 0) {
		tunnel->input_ended = true;
		shutdown(tunnel->server, SHUT_WR);
		return tunnel->connected;
	}
	tunnel->in_size = size;
	tunnel->in_sent = !tunnel->connected;
	if (!tunnel->connected)
		connect_to_server(tunnel);
	return true;
}

static bool write_client(struct tunnel *tunnel)
{
	ssize_t size;

	if (!tunnel->out_size)
		return true;
	size = send(tunnel->client, (char *)&tunnel->out + tunnel->out_sent,
	            tunnel->out_size - tunnel->out_sent, MSG_DONTWAIT);
	if (size < 0)
		return errno == EAGAIN;
	tunnel->out_sent += size;
	if (tunnel->out_sent == tunnel->out_size)
		tunnel->out_size = tunnel->out_sent = 0;
	return true;
}

static bool send_frame(struct tunnel *tunnel, uint32_t type, size_t size)
{
	tunnel->out.header = (struct agent_header){ type, size };
	tunnel->out_size = sizeof(tunnel->out.header) + size;
	return write_client(tunnel);
}

/* What a server that has stopped reading has already sent is still passed on. */
static void write_server(struct tunnel *tunnel)
{
	size_t left = tunnel->in_size - tunnel->in_sent;
	ssize_t size =
		left && !tunnel->code ? send(tunnel->server, tunnel->in + tunnel->in_sent, left, 0) : 0;

	if (size < 0 && errno != EAGAIN)
		tunnel->code = errno;
	if (size > 0)
		tunnel->in_sent += size;
	if (tunnel->code || tunnel->in_sent == tunnel->in_size)
		tunnel->in_size = tunnel->in_sent = 0;
}

/* Returns false if the client has gone. */
static bool read_server(struct tunnel *tunnel)
{
	ssize_t size = read(tunnel->server, tunnel->out.bytes, sizeof(tunnel->out.bytes));

	if (size < 0 && errno == EAGAIN)
		return true;
	if (size < 0)
		tunnel->code = errno;
	tunnel->output_ended = size <= 0;
	/* A write may have taken the reset that this read would have reported. */
	return (size <= 0 && tunnel->code) || send_frame(tunnel, AGENT_DATA, size);
}

/* The client may rewind the VM as soon as it has this, and queued output would never reach the log. */
static bool send_outcome(struct tunnel *tunnel)
{
	const uint32_t code = tunnel->code;
	char *text = mempcpy(tunnel->out.bytes, &code, sizeof(code));

	tunnel->finished = true;
	tcdrain(STDOUT_FILENO);
	if (!code)
		return send_frame(tunnel, AGENT_DONE, sizeof(code));
	return send_frame(tunnel, AGENT_ERROR,
	                  sizeof(code) + sprintf(text, "port %u: %s", tunnel->port, strerror(tunnel->code)));
}

static bool is_readable(const struct pollfd *watch)
{
	return watch->events & POLLIN && watch->revents & ~POLLOUT;
}

static bool move(struct tunnel *tunnel)
{
	if (is_readable(&tunnel->watches[CLIENT]) && !read_client(tunnel))
		return false;
	write_server(tunnel);
	if (!write_client(tunnel) || (is_readable(&tunnel->watches[SERVER]) && !read_server(tunnel)))
		return false;
	if (!tunnel->finished && !tunnel->out_size && tunnel->output_ended &&
	    (tunnel->input_ended || tunnel->code) && !send_outcome(tunnel))
		return false;
	return !tunnel->finished || tunnel->out_size;
}

void tunnel_advance(struct tunnel *tunnel)
{
	if (!tunnel->watches[CLIENT].revents && !tunnel->watches[SERVER].revents)
		return;
	if (move(tunnel))
		set_watches(tunnel);
	else
		end(tunnel);
}

/* Nothing tells of a client that leaves after its shutdown while the server is silent. */
static struct tunnel *find_free(struct tunnel tunnels[MAX_TUNNELS])
{
	for (struct tunnel *tunnel = tunnels; tunnel < tunnels + MAX_TUNNELS; tunnel++) {
		if (tunnel->client >= 0 && client_is_gone(tunnel->client))
			end(tunnel);
		if (tunnel->client < 0)
			return tunnel;
	}
	return NULL;
}

void tunnel_open(struct tunnel tunnels[MAX_TUNNELS], int client, const char *payload, size_t size)
{
	struct tunnel *tunnel = find_free(tunnels);

	if (size != sizeof(tunnel->port)) {
		frame_send_error(client, EPROTO, "a tunnel's port has 2 bytes");
		return;
	}
	if (!tunnel) {
		frame_send_error(client, EBUSY, "the agent has %d tunnels already; close one", MAX_TUNNELS);
		return;
	}
	memcpy(&tunnel->port, payload, size);
	tunnel->client = fcntl(client, F_DUPFD_CLOEXEC, 0);
	tunnel->server = new_socket(AF_INET);
	if (tunnel->client < 0 || tunnel->server < 0) {
		frame_send_error(client, errno, "cannot make a TCP socket");
		end(tunnel);
	} else if (send_frame(tunnel, AGENT_READY, 0)) {
		set_watches(tunnel);
	} else {
		end(tunnel);
	}
}
