/* Passes a client's connection to the program that listens on a Unix socket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Serves the request. Returns false, having done nothing, if it would have to wait and may not. */
bool hand_over(int client, const char *path, size_t size, bool may_wait);

/* Tells the client nothing. The path must fit a socket's address. Returns 0 or an errno. */
int hand_over_to(int client, const char *path, size_t size, bool may_wait);

/* The program's side, on a connection that it has accepted. Returns the client, or -1. */
int hand_over_take(int connection);
