#include "monitor/console.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/ttydefaults.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/virtio/hvc.h"
#include "monitor/monitor.h"

static void remove_peer(struct vm *vm, struct console_peer *peer)
{
	vm->console.clients -= !peer->is_pty;
	loop_remove(&vm->loop, &peer->watch);
	LIST_REMOVE(peer, link);
	free(peer);
}

static size_t input_room(const struct vm *vm, unsigned int unit)
{
	const struct hvc *hvc = unit ? NULL : hvc_find(vm);

	return hvc ? hvc_room(hvc) : uart_room(vm, unit);
}

static void give_input(struct vm *vm, unsigned int unit, const uint8_t *bytes, size_t count)
{
	struct hvc *hvc = unit ? NULL : hvc_find(vm);

	if (hvc)
		hvc_receive(vm, hvc, bytes, count);
	else
		uart_receive(vm, unit, bytes, count);
}

/* Linux takes the key after a break on a UART, and after Ctrl-O on hvc0. */
int console_send_sysrq(struct vm *vm, uint8_t key, struct error *error)
{
	if (input_room(vm, 0) < 2 || vm->devices.uarts[0].break_at)
		return fail(error, "the guest of '%s' is not reading its console; try --dump or --nmi",
		            vm->member.name);
	if (hvc_find(vm))
		give_input(vm, 0, &(uint8_t){ CTRL('O') }, 1);
	else
		uart_receive_break(vm, 0);
	give_input(vm, 0, &key, 1);
	return 0;
}

static void take_input(struct vm *vm, struct watch *watch)
{
	struct console_peer *peer = container_of(watch, struct console_peer, watch);
	size_t room = input_room(vm, peer->unit);
	uint8_t bytes[UART_INPUT_SIZE];
	ssize_t count;

	if (!room)
		return;
	count = read(watch->fd, bytes, room);
	if (count > 0 && !vm->console.detached)
		give_input(vm, peer->unit, bytes, count);
	else if (count == 0 || (count < 0 && errno != EAGAIN))
		remove_peer(vm, peer);
}

static int add_peer(struct vm *vm, int fd, unsigned int unit, bool is_pty, struct error *error)
{
	struct console_peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return fail_errno(error, "cannot attach the console");
	*peer = (struct console_peer){ .unit = unit, .is_pty = is_pty };
	loop_add(&vm->loop, &peer->watch, fd, take_input);
	LIST_INSERT_HEAD(&vm->console.peers, peer, link);
	vm->console.clients += !is_pty;
	return 0;
}

/* A client that has gone is kept until the guest has taken its input, unless its place is needed. */
static void remove_a_departed_client(struct vm *vm)
{
	struct console_peer *peer;

	LIST_FOREACH (peer, &vm->console.peers, link) {
		struct pollfd socket = { peer->watch.fd, 0, 0 };

		if (!peer->is_pty && poll(&socket, 1, 0) > 0) {
			remove_peer(vm, peer);
			return;
		}
	}
}

int console_add_client(struct vm *vm, int socket, struct error *error)
{
	if (vm->console.clients == CONSOLE_MAX_CLIENTS)
		remove_a_departed_client(vm);
	if (vm->console.clients == CONSOLE_MAX_CLIENTS)
		return fail(error, "%d consoles are attached already; detach one", CONSOLE_MAX_CLIENTS);
	return add_peer(vm, socket, 0, false, error);
}

int console_connect_run(struct vm *vm, int client, const int ptys[UART_COUNT], struct error *error)
{
	for (unsigned int unit = 0; unit < UART_COUNT; unit++)
		if (ptys[unit] >= 0 && add_peer(vm, ptys[unit], unit, true, error) < 0)
			return -1;
	if (client >= 0)
		return console_add_client(vm, client, error);
	vm->console.notices = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	return vm->console.notices < 0 ? fail_errno(error, "cannot keep stdout") : 0;
}

/* A client whose socket is full has been told already. */
static void log_and_tell(struct vm *vm, const void *bytes, size_t size)
{
	struct console_peer *peer;

	log_append(vm->member.record, &vm->console.log, bytes, size);
	vm->console.mid_line = ((const char *)bytes)[size - 1] != '\n';
	LIST_FOREACH (peer, &vm->console.peers, link)
		if (!peer->is_pty)
			send(peer->watch.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* A pty that is full drops what does not fit. */
void console_output(struct vm *vm, unsigned int unit, const void *bytes, size_t size)
{
	struct console_peer *peer;

	if (unit == 0)
		log_and_tell(vm, bytes, size);
	LIST_FOREACH (peer, &vm->console.peers, link)
		if (peer->is_pty && peer->unit == unit)
			(void)!write(peer->watch.fd, bytes, size);
}

void console_notice(struct vm *vm, const char *format, ...)
{
	struct pollfd notices = { vm->console.notices, POLLOUT, 0 };
	char line[512];
	va_list arguments;
	size_t length;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length++] = '\n';
	if (vm->console.mid_line)
		log_and_tell(vm, "\n", 1);
	log_and_tell(vm, line, length);
	if (notices.fd >= 0 && poll(&notices, 1, 0) > 0)
		(void)!write(notices.fd, line, length);
}

void console_drop_input(struct vm *vm)
{
	struct console_peer *peer;
	uint8_t bytes[4096];

	LIST_FOREACH (peer, &vm->console.peers, link) {
		ssize_t count = 1;
		int waiting = 0;

		if (!peer->watch.events || peer->watch.revents)
			ioctl(peer->watch.fd, FIONREAD, &waiting);
		for (; waiting > 0 && count > 0; waiting -= (int)count)
			count = read(peer->watch.fd, bytes, MIN((size_t)waiting, sizeof(bytes)));
	}
}

void console_input_drained(struct vm *vm)
{
	if (vm->console.input_waiting)
		loop_wake(&vm->loop);
}

void console_serve(struct vm *vm)
{
	struct console_peer *peer;

	vm->console.input_waiting = false;
	LIST_FOREACH (peer, &vm->console.peers, link) {
		peer->watch.events = input_room(vm, peer->unit) ? POLLIN : 0;
		vm->console.input_waiting |= !peer->watch.events;
	}
}

void console_forget(struct vm *vm)
{
	for (struct console_peer *peer = LIST_FIRST(&vm->console.peers), *next; peer; peer = next) {
		next = LIST_NEXT(peer, link);
		free(peer);
	}
	LIST_INIT(&vm->console.peers);
}

static int console_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	(void)reason, (void)error;
	vm->console = (struct console){ .notices = -1 };
	return 0;
}

const struct device console_device = { .attach = console_attach };
