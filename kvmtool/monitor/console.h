/*
 * The host's end of the UARTs. The first one's output goes to the VM's log, which attached clients read for
 * themselves: their socket carries a byte to say that there is more, and their input the other way. So no
 * reader can hold up the guest.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/log_writer.h"
#include "base/loop.h"
#include "devices/uart.h"

enum { CONSOLE_MAX_CLIENTS = 32 };

struct monitor;

struct console_peer {
	struct watch watch;
	unsigned int unit;
	bool is_pty;
	LIST_ENTRY(console_peer) link;
};

struct console {
	LIST_HEAD(, console_peer) peers;
	unsigned int clients;
	bool detached;      /* takes no input */
	bool input_waiting; /* a peer is not being read for lack of room */
	bool mid_line;
	bool prints_notices; /* to `stdout_copy`, besides the log */
	int stdout_copy;
	struct log_writer log;
};

/* Gives a booted VM its `run` process as a client, unless that is -1, and the ptys that --tty asked for. */
int console_connect_run(struct monitor *monitor, int client, const int ptys[UART_COUNT], struct error *error);

/* Takes over a non-blocking socket, if it succeeds. */
int console_add_client(struct monitor *monitor, int socket, struct error *error);

/* `size` is not 0. */
void console_output(struct monitor *monitor, unsigned int unit, const void *bytes, size_t size);

/* Logs a line from the monitor. */
void console_notice(struct monitor *monitor, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Discards the input that waits for room in a device. */
void console_drop_input(struct monitor *monitor);

void console_input_drained(struct monitor *monitor);

/* Called after each turn of the event loop. */
void console_serve(struct monitor *monitor);
