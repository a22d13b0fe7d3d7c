/*
 * All that a device can see: the VM, the other devices, an event loop, and a table of services that stands
 * for the monitor. Devices are called with the loop's lock held, and leave nothing half done when they
 * return. So holding that lock is enough to fork.
 */
#pragma once

#include "base/diag.h"
#include "base/loop.h"
#include "core/vm.h"
#include "devices/virtio/virtio.h"
#include "protocol/network_status.h"

enum { BOARD_MAX_DEVICES = 12, BOARD_STATE_BYTES = 1536 };

/* A platform's map. */
struct board {
	const struct placement
		*placements; /* in the order of attaching and of saving; ends with an empty one */
	uint64_t ram_hole_start, ram_hole_end;
	uint32_t pci_memory_start, pci_ports_start;
	void (*interrupt)(struct machine *machine, unsigned int pin);
};

/* The states of all the board's devices, end to end. */
struct board_state {
	_Alignas(max_align_t) uint8_t bytes[BOARD_STATE_BYTES];
};

enum { FORWARD_ADDED = NETWORK_MAX_FORWARDS };

enum rewind_step { STEP_CHECKPOINT, STEP_REWIND };

/* `place` is a device's place on the virtio bus. Those that return an int return a descriptor. */
struct host_services {
	/* Adds a line to the VM's log. */
	void (*notice)(struct machine *machine, const char *text);
	void (*end)(struct machine *machine, int status, const char *reason);

	/* What the guest has written to a serial port; `size` is not 0. */
	void (*output)(struct machine *machine, unsigned int unit, const void *bytes, size_t size);
	/* A port that may have been full has room for input. */
	void (*input_drained)(struct machine *machine);

	/* For the fork ports. `fork` and `rewind` return the answer for the guest. */
	void (*note_fork_port_access)(struct machine *machine);
	void (*done)(struct machine *machine, int status, int killing_signal); /* the last may be 0 */
	int32_t (*fork)(struct machine *machine, struct vcpu *vcpu, uint32_t count, bool classic);
	int32_t (*rewind)(struct machine *machine, struct vcpu *vcpu, enum rewind_step step);

	int (*listen_vsock)(struct machine *machine, struct error *error);
	int (*connect_vsock)(struct machine *machine, uint32_t port);

	/*
	 * Listens for the forward with that index in a card's flag, or with FORWARD_ADDED for one more, on
	 * `port` unless that is 0. Sets `port` to the host's.
	 */
	int (*listen_forward)(struct machine *machine, uint32_t place, uint32_t index, uint16_t *port,
	                      struct error *error);
	/* Returns the link to a new lkvm-nat, in place of the card's last. */
	int (*start_nat)(struct machine *machine, uint32_t place, const uint8_t *guest_mac,
	                 struct error *error);
	/* Sets `lifeline` to a socket whose shutdown has the tap's downscript run. */
	int (*open_tap)(struct machine *machine, uint32_t place, const uint8_t *host_mac, int *lifeline,
	                struct error *error);
};

/* Its devices point to it, so it cannot be moved. */
struct machine {
	/* The caller sets these before machine_init(). */
	struct vm *vm;
	const struct board *board;
	struct virtio_bus virtio;
	struct loop *loop;
	const struct host_services *host;
	const char *name; /* the VM's, which is known by machine_attach_bus() */

	struct device devices[BOARD_MAX_DEVICES];
	size_t device_count;
	struct board_state state;
	uint32_t generation;           /* raised by each fork, restore and reset, and never rewound */
	struct network_status network; /* the cards fill it in as they attach */
};

/* Leaves every device as at power-on. */
void machine_init(struct machine *machine);

/* Returns NULL if the board has none. */
struct device *machine_find(struct machine *machine, const struct device_type *type, unsigned int unit);

/* In this order. The first needs nothing of the host, so a clone can run its guest before the second. */
int machine_attach_board(struct machine *machine, enum attach_reason reason, struct error *error);
int machine_attach_bus(struct machine *machine, enum attach_reason reason, struct error *error);

/* In a child, just after fork(2). Lists the descriptors that the devices keep. */
void machine_inherit(struct machine *machine, struct fd_list *keep);

/* Saves or loads the state of every device. It needs no KVM. */
void machine_archive(struct machine *machine, struct archive *archive);

/* Returns false if no device answers there. A write is then dropped, and a read gives all ones. */
bool machine_access(struct machine *machine, const struct access *access);

void machine_notice(struct machine *machine, const char *format, ...) __attribute__((format(printf, 2, 3)));
