#include "monitor/control/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/control/reply.h"
#include "monitor/control/requests.h"
#include "monitor/monitor.h"

#define FULL_PATIENCE_NS (2 * NS_PER_SECOND)

/* It waits for input while reading a request, for nothing while that is served, then for room to reply. */
struct connection {
	struct watch watch;
	LIST_ENTRY(connection) link;
	struct message_header header;
	char *buffer; /* the payload, and later the reply */
	size_t size, done;
	bool surplus;
};

void connection_close(struct monitor *monitor, struct connection *connection)
{
	loop_remove(&monitor->process.loop, &connection->watch);
	LIST_REMOVE(connection, link);
	monitor->process.server.count--;
	monitor->process.server.surplus -= connection->surplus;
	arena_free(connection->buffer);
	arena_free(connection);
}

int connection_take_socket(struct monitor *monitor, struct connection *connection)
{
	int socket = connection->watch.fd;

	connection->watch.fd = -1;
	connection_close(monitor, connection);
	return socket;
}

static void set_buffer(struct connection *connection, void *buffer, size_t size, short events)
{
	arena_free(connection->buffer);
	connection->buffer = buffer;
	connection->size = size;
	connection->done = 0;
	connection->watch.events = events;
}

/* A reply that cannot be sent is just dropped, since a client that has gone may have sent more requests. */
static void send_reply(struct connection *connection)
{
	while (connection->done < connection->size) {
		ssize_t sent = PERSIST(send(connection->watch.fd, connection->buffer + connection->done,
		                            connection->size - connection->done, MSG_NOSIGNAL));

		if (sent < 0 && errno == EAGAIN)
			return;
		/* The client must not wait for a reply that will never come. */
		if (sent < 0) {
			shutdown(connection->watch.fd, SHUT_WR);
			break;
		}
		connection->done += sent;
	}
	set_buffer(connection, NULL, 0, POLLIN);
}

void connection_finish(struct monitor *monitor, struct connection *connection, const void *reply, size_t size)
{
	void *copy = reply ? arena_alloc(&monitor->process.heap, size) : NULL;

	if (size && !copy) {
		connection_close(monitor, connection);
		return;
	}
	set_buffer(connection, copy ? memcpy(copy, reply, size) : NULL, size, POLLOUT);
	send_reply(connection);
	loop_note_change(&monitor->process.loop);
}

/* Returns 1 when `size` bytes are there, 0 if more are to come, and -1 if they never will. */
static int receive(struct connection *connection, void *buffer, size_t size)
{
	while (connection->done < size) {
		ssize_t count = read(connection->watch.fd, (char *)buffer + connection->done,
		                     size - connection->done);

		if (count <= 0)
			return count < 0 && errno == EAGAIN ? 0 : -1;
		connection->done += count;
	}
	return 1;
}

static int receive_request(struct monitor *monitor, struct connection *connection)
{
	struct message_header *header = &connection->header;

	if (!connection->buffer) {
		int result = receive(connection, header, sizeof(*header));

		if (result <= 0 || header->size > REQUEST_MAX_BYTES)
			return result;
		set_buffer(connection, arena_alloc(&monitor->process.heap, header->size + 1), header->size,
		           POLLIN);
	}
	return connection->buffer ? receive(connection, connection->buffer, connection->size) : -1;
}

static void refuse(struct monitor *monitor, struct connection *connection, const struct error *error)
{
	bool takes_reply = connection->header.type == MESSAGE_JSON;
	int socket = connection_take_socket(monitor, connection);

	if (takes_reply)
		reply_json_now(socket, reply_describe_error(error));
	close(socket);
}

static void serve_connection(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct connection *connection = container_of(watch, struct connection, watch);
	struct error error;
	int result;

	if (watch->events == POLLOUT) {
		send_reply(connection);
		return;
	}
	result = receive_request(monitor, connection);
	if (result < 0) {
		connection_close(monitor, connection);
	} else if (result > 0 && !connection->buffer) {
		error_set(&error, "a request of %u bytes is over the limit of %d", connection->header.size,
		          REQUEST_MAX_BYTES);
		refuse(monitor, connection, &error);
	} else if (result > 0 && connection->surplus && connection->header.type == MESSAGE_JSON) {
		error_set(&error, "'%s' has %d clients already; close some", monitor->member.name,
		          SERVER_MAX_CLIENTS);
		refuse(monitor, connection, &error);
	} else if (result > 0) {
		watch->events = 0;
		request_serve(monitor, connection, &connection->header, connection->buffer);
	}
}

static int accept_client(struct server *server)
{
	int fd = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0 && errno == EMFILE && server->spare >= 0) {
		fd_close(&server->spare);
		fd = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	}
	server->starved = fd < 0 && errno != EAGAIN;
	return fd;
}

static bool is_full(const struct server *server)
{
	return server->count - server->surplus == SERVER_MAX_CLIENTS;
}

static void add_connection(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	int fd = accept_client(&monitor->process.server);
	struct connection *connection =
		fd < 0 ? NULL : arena_alloc(&monitor->process.heap, sizeof(*connection));

	(void)watch;
	if (!connection) {
		fd_close(&fd);
		return;
	}
	loop_add(&monitor->process.loop, &connection->watch, fd, serve_connection, monitor);
	LIST_INSERT_HEAD(&monitor->process.server.connections, connection, link);
	connection->surplus = is_full(&monitor->process.server);
	monitor->process.server.surplus += connection->surplus;
	monitor->process.server.count++;
	serve_connection(monitor, &connection->watch);
}

bool server_is_starved(const struct monitor *monitor)
{
	return !monitor->process.server.listener.events;
}

static void drop_oldest_surplus(struct monitor *monitor)
{
	struct connection *connection, *oldest = NULL;

	LIST_FOREACH (connection, &monitor->process.server.connections, link)
		if (connection->surplus && connection->watch.events)
			oldest = connection;
	if (oldest)
		connection_close(monitor, oldest);
}

static bool has_room(struct monitor *monitor)
{
	struct server *server = &monitor->process.server;

	server->full_since = is_full(server) ? server->full_since ?: now_ns() : 0;
	if (server->full_since && now_ns() - server->full_since < FULL_PATIENCE_NS)
		return false;
	if (server->count == SERVER_MAX_CONNECTIONS)
		drop_oldest_surplus(monitor);
	return server->count < SERVER_MAX_CONNECTIONS;
}

/* A listener that cannot accept would make the loop spin, so it sits out one turn. */
void server_serve(struct monitor *monitor)
{
	struct server *server = &monitor->process.server;

	if (server->spare < 0 && !server->count)
		server->spare = fcntl(monitor->vm.kvm, F_DUPFD_CLOEXEC, 0);
	server->listener.events = has_room(monitor) && !server->starved ? POLLIN : 0;
	server->starved = false;
}

bool server_is_replying(const struct monitor *monitor)
{
	const struct connection *connection;

	LIST_FOREACH (connection, &monitor->process.server.connections, link)
		if (connection->watch.events == POLLOUT)
			return true;
	return false;
}

int server_attach(struct monitor *monitor, struct error *error)
{
	monitor->process.server = (struct server){ .spare = fcntl(monitor->vm.kvm, F_DUPFD_CLOEXEC, 0) };
	if (monitor->process.server.spare < 0)
		return fail_errno(error, "cannot set up the control socket");
	loop_add(&monitor->process.loop, &monitor->process.server.listener, monitor->member.listener,
	         add_connection, monitor);
	return 0;
}
