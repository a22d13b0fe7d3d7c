#include "devices/vsock/greeting.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "devices/machine.h"
#include "protocol/fork_port_abi.h"

#define VERB "CONNECT "

static bool parse(const char *line, uint32_t *port)
{
	const char *digits = line + strlen(VERB);
	unsigned long number;
	char *end;

	if (strncmp(line, VERB, strlen(VERB)) != 0 || !isdigit((unsigned char)*digits))
		return false;
	number = strtoul(digits, &end, 10);
	*port = number;
	return number <= UINT32_MAX && (!strcmp(end, "\n") || !strcmp(end, "\r\n"));
}

static void call_guest(struct machine *machine, struct stream *stream)
{
	struct vsock *vsock = stream->vsock;
	uint32_t port;

	do
		port = caller_port(machine->generation, vsock->calls++);
	while (stream_find(vsock, port, stream->guest_port));
	stream->host_port = port;
	stream->state = STREAM_CALLING;
	stream->owed = VIRTIO_VSOCK_OP_REQUEST;
}

void greeting_read(struct machine *machine, struct stream *stream)
{
	char *rest = stream->greeting + stream->greeting_size;
	size_t room = sizeof(stream->greeting) - 1 - stream->greeting_size;
	ssize_t size = recv(stream->watch.fd, rest, room, MSG_PEEK);
	const char *end = size > 0 ? memchr(rest, '\n', size) : NULL;

	if (size < 0 && errno == EAGAIN)
		return;
	if (size > 0)
		size = recv(stream->watch.fd, rest, end ? end + 1 - rest : size, 0);
	if (size <= 0) {
		stream_close(stream, false);
		return;
	}
	rest[size] = '\0';
	stream->greeting_size += size;
	if (!end && (size_t)size < room)
		return;
	if (parse(stream->greeting, &stream->guest_port) && virtio_is_driven(&stream->vsock->virtio))
		call_guest(machine, stream);
	else
		stream_close(stream, false);
}

bool greeting_answer(const struct stream *stream)
{
	char line[sizeof("OK 4294967295\n")];
	int size = snprintf(line, sizeof(line), "OK %u\n", stream->host_port);

	return send(stream->watch.fd, line, size, MSG_NOSIGNAL) == size;
}
