/* The agent's side of agent_abi.h. A worker is a process that serves one client, and may block on it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <unistd.h>

#include "../../kvmtool/protocol/agent_abi.h"

/* The most data that the agent puts in a frame. With its header, that is one of Linux's vsock packets. */
enum { CHUNK_SIZE = (64 << 10) - sizeof(struct agent_header) };

/* vsock shows poll(2) no sign of a client that goes while we are not reading from it, so we look this often.
 */
enum { PROBE_MS = 500 };

struct client {
	int fd;
	uint32_t port;  /* its own on vsock, and 0 on a Unix socket */
	int generation; /* in which its request was taken up */
};

struct frame {
	struct agent_header header;
	char bytes[AGENT_MAX_FRAME + 1]; /* with a NUL after the payload */
};

/* These wait if need be, and return false if the other side has gone. */
bool write_all(int fd, const void *bytes, size_t size);
bool frame_send(int client, uint32_t type, const void *payload, size_t size);
bool frame_send_done(int client, uint32_t value);

/* Sends AGENT_ERROR. The text is followed by the description of `code`. */
void frame_send_error(int client, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* The same, and ends the worker. */
#define worker_fail(...) (frame_send_error(__VA_ARGS__), _exit(1))

/* Both return false if the client has gone, or has been told that its frame is too large. */
bool frame_receive(int client, struct frame *frame);
bool frame_receive_payload(int client, struct frame *frame);

/*
 * Takes what has come of one frame, and never waits. `*size` counts its bytes so far. Returns 1 once it is
 * whole and 0 until then, or -1 with errno EMSGSIZE if it is too large, and another if the input has ended.
 */
int frame_receive_part(int client, struct frame *frame, size_t *size);

/* Returns false after telling the client that it is too large. */
bool frame_check_size(int client, const struct agent_header *header);

/* Whether the client has closed its socket, as opposed to having only stopped sending. */
bool client_is_gone(int client);

/* Writes a line to the console, with the description of errno. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
