/*
 * Both ends of a timed TCP transfer.
 *
 *   stream                                  serves on loopback, and prints its port
 *   stream ADDRESS PORT send|receive MIB    prints "=MICROSECONDS"
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 128 << 10, BLOCKS_PER_MIB = (1 << 20) / BLOCK, LAST_WORD = BLOCK / sizeof(uint32_t) - 1 };

struct order {
	uint32_t blocks, client_sends;
};

/* Each block ends with its number, and the receiver confirms the whole with a byte. */
static void transfer(int fd, uint32_t blocks, int sending)
{
	static uint32_t block[LAST_WORD + 1];

	for (uint32_t number = 1; number <= blocks; number++) {
		block[LAST_WORD] = sending ? number : 0;
		if ((sending ? write(fd, block, BLOCK) : recv(fd, block, BLOCK, MSG_WAITALL)) != BLOCK ||
		    block[LAST_WORD] != number)
			errx(1, "block %u was lost", number);
	}
	if ((sending ? read(fd, block, 1) : write(fd, block, 1)) != 1)
		errx(1, "the transfer was not confirmed");
}

static void serve(int fd)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof(address);
	struct order order;

	if (bind(fd, &address, size) < 0 || listen(fd, 1) < 0 || getsockname(fd, &address, &size) < 0)
		err(1, "cannot listen");
	dprintf(STDOUT_FILENO, "%u\n", ntohs(address.sin_port));
	for (int client; (client = accept(fd, NULL, NULL)) >= 0; close(client))
		if (recv(client, &order, sizeof(order), MSG_WAITALL) == sizeof(order))
			transfer(client, order.blocks, !order.client_sends);
	err(1, "cannot accept");
}

static long long now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

int main(int argc, char **argv)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in address = { .sin_family = AF_INET };
	struct order order;
	long long start = now_us();

	if (argc == 1)
		serve(fd);
	if (argc != 5 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: stream [ADDRESS PORT send|receive MIB]");
	address.sin_port = htons(atoi(argv[2]));
	order = (struct order){ atoi(argv[4]) * BLOCKS_PER_MIB, !strcmp(argv[3], "send") };
	if (connect(fd, &address, sizeof(address)) < 0 || write(fd, &order, sizeof(order)) < 0)
		err(1, "cannot connect");
	transfer(fd, order.blocks, (int)order.client_sends);
	printf("=%lld\n", now_us() - start);
	return 0;
}
