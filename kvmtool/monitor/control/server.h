/* The control socket's connections. None can block the VM or another, and each is served in order. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/loop.h"
#include "protocol/control.h"

struct monitor;

/*
 * Further clients wait in the listen queue while the others make way. If none has for a while, they are taken
 * as surplus: their JSON requests are refused, and each is dropped if it stalls and its place is needed.
 */
enum { SERVER_MAX_CLIENTS = 256, SERVER_MAX_CONNECTIONS = SERVER_MAX_CLIENTS + 16 };

struct connection;

struct server {
	struct watch listener;
	LIST_HEAD(, connection) connections;
	unsigned int count, surplus;
	int64_t full_since; /* or 0 */
	int spare; /* given up to accept a client when descriptors have run out, so that it can be told so */
	bool starved;
};

int server_attach(struct monitor *monitor, struct error *error);

/* While this holds, the event loop has to call server_serve() now and then. */
bool server_is_starved(const struct monitor *monitor);
void server_serve(struct monitor *monitor);

bool server_is_replying(const struct monitor *monitor);

/*
 * Each request is finished by exactly one of these, at once or later. The first sends a copy of `size` bytes,
 * perhaps none. If there is no memory for it, the connection is closed.
 */
void connection_finish(struct monitor *monitor, struct connection *connection, const void *reply,
                       size_t size);
void connection_close(struct monitor *monitor, struct connection *connection);

/* Ends the connection, but leaves its socket open and returns it. */
int connection_take_socket(struct monitor *monitor, struct connection *connection);
