/* Listening sockets on the host. */
#pragma once

#include <event2/listener.h>
#include <netdb.h>
#include <stdbool.h>

struct address_text {
	char text[NI_MAXHOST + NI_MAXSERV + 3];
};

/*
 * Listens on HOST:PORT, [HOST]:PORT or PORT, which was given to `flag`. The listener has no callback yet.
 * Exits on a failure.
 */
struct evconnlistener *address_listen(struct event_base *base, const char *flag, const char *address);

struct address_text address_describe(struct evconnlistener *listener);

/* Whether closing a TCP socket resets it, even by the death of its process. A listener passes this on. */
void socket_set_abortive(int fd, bool abortive);
