/* The first VM of a family. */
#pragma once

#include <stdnoreturn.h>

#include "devices/uart.h"
#include "platform/platform.h"

/* What `run` may send its VM, besides the number of a signal that it got. */
enum { LAUNCHER_STOPS = 0, LAUNCHER_LETS_GO = 255 };

struct boot_config {
	const char *name;
	unsigned int cpus;
	enum cpu_model cpu_model;
	enum diag_level verbosity;
	bool daemon; /* the VM is to outlive `run` */
	struct ram_config ram;
	struct boot_image image;
	bool is_job; /* its console is one command's output, which must arrive whole and alone */
	bool forbids_guest_forks, uses_working_sets;
	uint32_t pool; /* its size, or that of the template's */
	struct virtio_bus virtio;
	struct restoring *restoring; /* what takes the place of `image`, or NULL */
	struct fd_list restoring_fds;
	int kvm;
	int ptys[UART_COUNT], pty_slaves[UART_COUNT]; /* -1 for none */

	/*
	 * Sockets to the `run` process. Over `launcher` the VM sends a byte once it has failed, or with its
	 * record once it runs; and it ends on any byte but LAUNCHER_LETS_GO, or if the socket closes before
	 * that one. A template or a migrating VM sends its record early, and a struct clone_report once it is
	 * ready or has failed. `console` is attached from the first byte, unless it is -1.
	 */
	int launcher, console;
};

/* Boots or restores in this process, which joins the family on `keeper_socket`. Failures go to stderr. */
noreturn void boot(const struct boot_config *config, int keeper_socket);

/* Prints why the VM cannot start, tells `run` that this has been said, and exits. */
noreturn void boot_give_up(const struct boot_config *config, const struct error *error);
