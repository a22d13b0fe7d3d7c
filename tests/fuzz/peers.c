#include "peers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "keeper.h"
#include "protocol/control.h"
#include "wrap.h"

enum { WITH_FILE = 0x80, AS_CHILD = 0x40, AS_PARENT = 0x20, CHOICE = 0x1f };

static int fd_of(enum peer peer)
{
	return FUZZ_SAFE_FDS + (int)peer;
}

static void adopt(enum peer peer, int fd)
{
	if (fd >= 0)
		require(dup3(fd, fd_of(peer), O_CLOEXEC) >= 0 && close(fd) == 0);
}

/* A fork's last pipe is for the clone's report. A clone gives up unless its source is there to read that. */
WRAP(int, pipe2, int ends[2], int flags)
{
	const int result = real_pipe2(ends, flags);

	if (result == 0)
		require(dup3(ends[0], fd_of(PEERS), O_CLOEXEC) >= 0);
	return result;
}

int peer_pair(enum peer peer, int type)
{
	int ends[2];

	require(socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	adopt(peer, ends[0]);
	return ends[1];
}

static void call(enum peer peer)
{
	if (peer >= PEER_VSOCK)
		adopt(peer, fuzz_connect(peer >= PEER_CONTROL ? CONTROL_SOCKET : VSOCK_SOCKET));
}

void peer_call(struct feed *input)
{
	call(input8(input) % PEERS);
}

/* The piece is followed by a number of zeroes, in units of 512 bytes. */
void peer_send(struct feed *input)
{
	static const char zeroes[UINT8_MAX * 512];
	enum peer peer = input8(input) % PEERS;
	struct feed piece = input_piece(input);
	struct iovec parts[] = { { (void *)piece.bytes, piece.size },
		                 { (void *)zeroes, input8(input) * 512 } };

	(void)!writev(fd_of(peer), parts, ARRAY_SIZE(parts));
}

/* A save is followed by its file. */
static void send_message(enum peer peer, uint8_t options, uint32_t type, struct feed payload)
{
	struct message_header header = { type, payload.size };
	int file = options & WITH_FILE ? fuzz_file(input_take(&payload, 0)) : -1;

	fuzz_set_next_fork(options & AS_CHILD ? 0 : options & AS_PARENT ? INT32_MAX : -1);
	send(fd_of(peer), &header, sizeof(header), 0);
	send(fd_of(peer), payload.bytes, payload.size, 0);
	if (file >= 0)
		fd_send(fd_of(peer), "", 1, &file, 1);
	fd_close(&file);
}

void peer_send_message(struct feed *input)
{
	uint8_t options = input8(input), type = input8(input);

	send_message(PEER_CONTROL + options % 4, options, type ? type : MESSAGE_JSON, input_piece(input));
}

void peer_order(struct feed *input)
{
	static const char *const orders[] = {
		"{\"op\":\"fork\"}",
		"{\"op\":\"fork\",\"resettable\":true}",
		"{\"op\":\"reset\"}",
		"{\"op\":\"checkpoint\"}",
		"{\"op\":\"template\",\"name\":\"t\"}",
		"{\"op\":\"stat\"}",
		"{\"op\":\"balloon\",\"mib\":1}",
		"{\"op\":\"debug\",\"sysrq\":\"h\"}",
		"{\"op\":\"save\"}",
		"{\"op\":\"migrate\",\"version\":1,\"timeout\":9}",
	};
	uint8_t options = input8(input);
	const char *order = orders[(options & CHOICE) % ARRAY_SIZE(orders)];

	call(PEER_CONTROL);
	send_message(PEER_CONTROL, options, MESSAGE_JSON,
	             (struct feed){ (const void *)order, strlen(order) });
}

void peer_hang_up(struct feed *input)
{
	static char bytes[1 << 17];
	int fd = fd_of(input8(input) % PEERS), how = input8(input) % 4;

	if (how == SHUT_RD || how == SHUT_WR)
		shutdown(fd, how);
	else if (how == SHUT_RDWR)
		close(fd);
	else
		(void)!read(fd, bytes, sizeof(bytes));
}

void peers_close(void)
{
	for (enum peer peer = 0; peer < PEERS; peer++)
		close(fd_of(peer));
}
