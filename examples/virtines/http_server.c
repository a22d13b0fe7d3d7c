/*
 * Serves a folder on a loopback port, which it prints, with a virtine for each request.
 *
 *   cc -O2 http_server.c $(pkg-config --cflags --libs virtine) -o http_server
 *   ./http_server ./http_handler FOLDER
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <virtine.h>

#define PATIENCE_NS UINT64_C(5000000000)

static int listen_on_loopback(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	const int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(listener, SOMAXCONN) < 0 ||
	    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) < 0)
		err(1, "cannot listen");
	printf("%d\n", ntohs(address.sin_port));
	fflush(stdout);
	return listener;
}

/* For this call only, the connection is the guest's stdin and stdout. */
static void serve(struct virtine *handler, int connection)
{
	const struct virtine_grant streams[] = {
		{ .kind = VIRTINE_DESCRIPTOR, .flags = VIRTINE_READ, .host_fd = connection, .guest_fd = 0 },
		{ .kind = VIRTINE_DESCRIPTOR, .flags = VIRTINE_WRITE, .host_fd = connection, .guest_fd = 1 },
	};
	static const char forbidden[] = "HTTP/1.0 403 Forbidden\r\nContent-Length: 0\r\n\r\n";
	struct virtine_result result;

	if (virtine_call(handler, NULL, 0, &(struct virtine_policy){ streams, 2 }, &result) != VIRTINE_OK)
		warnx("%s", result.message);
	if (result.error == VIRTINE_DENIED)
		send(connection, forbidden, sizeof(forbidden) - 1, MSG_NOSIGNAL);
	close(connection);
	virtine_release(&result); /* the client does not wait for the cleaning */
}

int main(int argc, char **argv)
{
	char *folder = argc == 3 ? realpath(argv[2], NULL) : NULL;
	const struct virtine_grant files = { .kind = VIRTINE_FOLDER,
		                             .flags = VIRTINE_READ | VIRTINE_ONCE,
		                             .name = folder };
	const struct virtine_options options = { .directory = folder,
		                                 .policy = { &files, 1 },
		                                 .timeout_ns = PATIENCE_NS };
	struct virtine_result result;
	struct virtine *handler;

	if (!folder)
		errx(2, "usage: http_server HANDLER FOLDER");
	handler = virtine_open(argv[1], &options, &result);
	if (!handler)
		errx(1, "%s", result.message);
	virtine_release(&result);
	for (int listener = listen_on_loopback(), connection;
	     (connection = accept(listener, NULL, NULL)) >= 0;)
		serve(handler, connection);
	err(1, "cannot accept");
}
