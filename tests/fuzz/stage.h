/* Runs the monitor's own boot() and event loop. Before each turn of the loop, an input takes some steps. */
#pragma once

#include "fuzz.h"
#include "vm/boot.h"

enum step {
	DO_TURN,

	/* The host's, from peers.h */
	DO_CALL,
	DO_SEND,
	DO_MESSAGE,
	DO_HANG_UP,
	DO_ORDER,

	DO_REPEAT, /* a count, and a step to take that many times */

	/* The guest's, from driver.h. They do nothing while the vCPUs are held. */
	DO_OFFER,
	DO_ACCESS,
	DO_REQUEST,
	DO_RESTART,
	DO_POKE,
	STEPS,
};

/* A VM with 1 MiB of RAM, two vCPUs and no devices. */
void stage_prepare(struct boot_config *config);

/* Adds devices, for the bits in `wanted`: cow disk, ro disk, share, NAT, tap, vsock, balloon, hvc and rng. */
void stage_add_devices(struct virtio_bus *bus, uint16_t wanted);

/* Each step is a byte, modulo `kinds`, and its fields. After the last the VM is stopped. */
noreturn void stage_run(const struct boot_config *config, struct feed *steps, enum step kinds);
