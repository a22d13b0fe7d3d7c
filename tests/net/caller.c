/*
 * A guest's client for echo servers. It prints "ok", or the name of the error that it met.
 *
 *   caller tcp|udp ADDRESS PORT SIZE    has SIZE bytes echoed
 *   caller idle ADDRESS PORT            says "connected", and blocks until a byte comes
 *   caller spray ADDRESS PORT           sends datagrams until the card takes no more
 *   caller flood ADDRESS PORT           has bytes echoed for ever, and connects again after each error
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { PERIOD = 251, CHUNK = 65536, ROUND = 1 << 17 };

struct call {
	int fd;
	unsigned char pattern[CHUNK + PERIOD], received[CHUNK];
};

static bool dial(struct call *call, int type, const char *address, const char *port)
{
	struct sockaddr_in6 six = { .sin6_family = AF_INET6, .sin6_port = htons(atoi(port)) };
	struct sockaddr_in four = { .sin_family = AF_INET, .sin_port = six.sin6_port };
	bool is_four = inet_pton(AF_INET, address, &four.sin_addr) == 1;

	inet_pton(AF_INET6, address, &six.sin6_addr);
	call->fd = socket(is_four ? AF_INET : AF_INET6, type, 0);
	return (is_four ? connect(call->fd, &four, sizeof(four)) : connect(call->fd, &six, sizeof(six))) == 0;
}

static bool echo(struct call *call, size_t size)
{
	for (size_t sent = 0, received = 0; received < size;) {
		struct pollfd ready = { call->fd, POLLIN | (sent < size ? POLLOUT : 0), 0 };
		ssize_t count;

		poll(&ready, 1, -1);
		if (ready.revents == POLLOUT) {
			count = send(call->fd, call->pattern + sent % PERIOD, MIN(size - sent, CHUNK),
			             MSG_DONTWAIT | MSG_NOSIGNAL);
			sent += count;
		} else {
			errno = EBADMSG;
			count = read(call->fd, call->received, CHUNK);
			if (count > 0 &&
			    memcmp(call->received, call->pattern + received % PERIOD, count) != 0)
				return false;
			received += count;
		}
		if (count <= 0)
			return false;
	}
	return true;
}

static bool spray(struct call *call)
{
	while (send(call->fd, call->pattern, CHUNK / 2, MSG_DONTWAIT) > 0)
		continue;
	return false;
}

/* /tmp/rounds grows by a byte for each round. */
static bool flood(struct call *call, const char *address, const char *port)
{
	int rounds = open("/tmp/rounds", O_WRONLY | O_CREAT | O_APPEND, 0644);

	for (;; close(call->fd)) {
		for (bool well = dial(call, SOCK_STREAM, address, port); well;)
			well = echo(call, ROUND) && write(rounds, ".", 1) == 1;
		if (errno != ECONNRESET && errno != ECONNREFUSED)
			return false;
		puts(strerrorname_np(errno));
	}
}

int main(int argc, char **argv)
{
	static struct call call;
	bool well;

	if (argc < 4)
		return 2;
	setlinebuf(stdout);
	for (size_t i = 0; i < sizeof(call.pattern); i++)
		call.pattern[i] = i % PERIOD;
	if (!strcmp(argv[1], "flood"))
		well = flood(&call, argv[2], argv[3]);
	else if (!dial(&call, !strcmp(argv[1], "udp") || !strcmp(argv[1], "spray") ? SOCK_DGRAM : SOCK_STREAM,
	               argv[2], argv[3]))
		well = false;
	else if (!strcmp(argv[1], "spray"))
		well = spray(&call);
	else if (argc > 4)
		well = echo(&call, atoi(argv[4]));
	else
		well = puts("connected") >= 0 && (errno = EBADMSG, read(call.fd, call.received, 1) == 1);
	puts(well ? "ok" : strerrorname_np(errno));
	return 0;
}
