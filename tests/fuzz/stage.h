/* Runs the monitor's own boot() and event loop. Before each turn of the loop, an input takes some steps. */
#pragma once

#include "fuzz.h"
#include "monitor/boot.h"
#include "monitor/monitor.h"

enum { COW = 1, READ_ONLY = 2, SHARE = 4, NAT = 8, TAP = 16, VSOCK = 32, BALLOON = 64, HVC = 128, RNG = 256 };
enum { IN_PLACE = 512, FORWARDS = 1024 }; /* the first disk writes to its image; the NAT has a port */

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

/* A VM with 2 MiB of RAM, two vCPUs and no devices. */
void stage_prepare(struct boot_config *config);

/* The disks are the file "disk", and the shared folder is "share". */
void stage_add_devices(struct virtio_bus *bus, uint16_t wanted);

struct script {
	struct feed steps; /* each is a byte, modulo `kinds`, and its fields */
	enum step kinds;
	void (*last)(struct monitor *monitor); /* called after them, just before the VM is stopped; or NULL */
};

noreturn void stage_run(const struct boot_config *config, struct script script);

/* Whether the VM that was last prepared has reached its event loop. */
bool stage_has_started(void);
