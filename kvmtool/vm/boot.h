/* The first VM of a family. */
#pragma once

#include <stdnoreturn.h>

#include "base/diag.h"
#include "devices/console.h"
#include "devices/virtio/virtio.h"
#include "vm/ram.h"
#include "x86/loader.h"

struct boot_config {
	const char *name;
	unsigned int cpus;
	enum diag_level verbosity;
	struct ram_config ram;
	struct boot_image image;
	struct virtio_bus virtio;
	int kvm;
	int ptys[UART_COUNT], pty_slaves[UART_COUNT]; /* -1 for none */

	/*
	 * Sockets to the `run` process. Over `owner` the VM sends a byte once it has failed, or with its
	 * record once it runs; and it ends on a byte, which is the signal that `run` got or 0, or if the
	 * socket closes. `console` is attached from the first byte, unless it is -1.
	 */
	int owner, console;
};

/* Boots in the calling process, a new member of the family on `line`. A failure goes to stderr. */
noreturn void boot(const struct boot_config *config, int line);

/* Prints why the VM cannot start, tells `run` that this has been said, and exits. */
noreturn void boot_give_up(const struct boot_config *config, const struct error *error);
