#include "monitor/console.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/serial_input.h"
#include "monitor/monitor.h"

static void remove_peer(struct monitor *monitor, struct console_peer *peer)
{
	monitor->process.console.clients -= !peer->is_pty;
	loop_remove(&monitor->process.loop, &peer->watch);
	LIST_REMOVE(peer, link);
	arena_free(peer);
}

static void take_input(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct console_peer *peer = container_of(watch, struct console_peer, watch);
	size_t room = serial_input_room(&monitor->machine, peer->unit);
	uint8_t bytes[UART_INPUT_SIZE];
	ssize_t count;

	if (!room)
		return;
	count = read(watch->fd, bytes, room);
	if (count > 0 && !monitor->process.console.detached)
		serial_input_give(&monitor->machine, peer->unit, bytes, count);
	else if (count == 0 || (count < 0 && errno != EAGAIN))
		remove_peer(monitor, peer);
}

static int add_peer(struct monitor *monitor, int fd, unsigned int unit, bool is_pty, struct error *error)
{
	struct console_peer *peer = arena_alloc(&monitor->process.heap, sizeof(*peer));

	if (!peer)
		return fail_errno(error, "cannot attach the console");
	*peer = (struct console_peer){ .unit = unit, .is_pty = is_pty };
	loop_add(&monitor->process.loop, &peer->watch, fd, take_input, monitor);
	LIST_INSERT_HEAD(&monitor->process.console.peers, peer, link);
	monitor->process.console.clients += !is_pty;
	return 0;
}

/* A client that has gone is kept until the guest has taken its input, unless its place is needed. */
static void remove_a_departed_client(struct monitor *monitor)
{
	struct console_peer *peer;

	LIST_FOREACH (peer, &monitor->process.console.peers, link) {
		struct pollfd socket = { peer->watch.fd, 0, 0 };

		if (!peer->is_pty && poll(&socket, 1, 0) > 0) {
			remove_peer(monitor, peer);
			return;
		}
	}
}

int console_add_client(struct monitor *monitor, int socket, struct error *error)
{
	if (monitor->process.console.clients == CONSOLE_MAX_CLIENTS)
		remove_a_departed_client(monitor);
	if (monitor->process.console.clients == CONSOLE_MAX_CLIENTS)
		return fail(error, "%d consoles are attached already; detach one", CONSOLE_MAX_CLIENTS);
	return add_peer(monitor, socket, 0, false, error);
}

int console_connect_run(struct monitor *monitor, int client, const int ptys[UART_COUNT], struct error *error)
{
	for (unsigned int unit = 0; unit < UART_COUNT; unit++)
		if (ptys[unit] >= 0 && add_peer(monitor, ptys[unit], unit, true, error) < 0)
			return -1;
	if (client >= 0)
		return console_add_client(monitor, client, error);
	monitor->process.console.stdout_copy = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	monitor->process.console.prints_notices = monitor->process.console.stdout_copy >= 0;
	return monitor->process.console.prints_notices ? 0 : fail_errno(error, "cannot keep stdout");
}

/* A client whose socket is full has been told already. */
static void log_and_tell(struct monitor *monitor, const void *bytes, size_t size)
{
	struct console_peer *peer;

	log_append(monitor->member.record, &monitor->process.console.log, bytes, size);
	monitor->process.console.mid_line = ((const char *)bytes)[size - 1] != '\n';
	LIST_FOREACH (peer, &monitor->process.console.peers, link)
		if (!peer->is_pty)
			send(peer->watch.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A pty that is full drops what does not fit. */
void console_output(struct monitor *monitor, unsigned int unit, const void *bytes, size_t size)
{
	struct console_peer *peer;

	if (unit == 0)
		log_and_tell(monitor, bytes, size);
	LIST_FOREACH (peer, &monitor->process.console.peers, link)
		if (peer->is_pty && peer->unit == unit)
			(void)!write(peer->watch.fd, bytes, size);
}

void console_notice(struct monitor *monitor, const char *format, ...)
{
	struct pollfd notices = { monitor->process.console.stdout_copy, POLLOUT, 0 };
	char line[512];
	va_list arguments;
	size_t length;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length++] = '\n';
	if (monitor->process.console.mid_line)
		log_and_tell(monitor, "\n", 1);
	log_and_tell(monitor, line, length);
	if (monitor->process.console.prints_notices && poll(&notices, 1, 0) > 0)
		(void)!write(notices.fd, line, length);
}

void console_drop_input(struct monitor *monitor)
{
	struct console_peer *peer;
	uint8_t bytes[4096];

	LIST_FOREACH (peer, &monitor->process.console.peers, link) {
		ssize_t count = 1;
		int waiting = 0;

		if (!peer->watch.events || peer->watch.revents)
			ioctl(peer->watch.fd, FIONREAD, &waiting);
		for (; waiting > 0 && count > 0; waiting -= (int)count)
			count = read(peer->watch.fd, bytes, MIN((size_t)waiting, sizeof(bytes)));
	}
}

void console_input_drained(struct monitor *monitor)
{
	if (monitor->process.console.input_waiting)
		loop_wake(&monitor->process.loop);
}

void console_serve(struct monitor *monitor)
{
	struct console_peer *peer;

	monitor->process.console.input_waiting = false;
	LIST_FOREACH (peer, &monitor->process.console.peers, link) {
		peer->watch.events = serial_input_room(&monitor->machine, peer->unit) ? POLLIN : 0;
		monitor->process.console.input_waiting |= !peer->watch.events;
	}
}
