/*
 * Virtio 1.x devices. `run` or `restore` creates them, and they reach the first VM and each clone by fork(2).
 * A device's own struct starts with a struct virtio, and its type gives the operations below.
 */
#pragma once

#include "base/archive.h"
#include "base/fd.h"
#include "devices/device.h"
#include "devices/flags.h"
#include "devices/pci.h"
#include "devices/virtio/queue.h"
#include "devices/virtio/worker.h"

enum { VIRTIO_MAX_DEVICES = DEVICES_MAX, VIRTIO_MAX_QUEUES = PCI_MAX_VECTORS - 1 };

struct virtio_bus;

#define FEATURE(bit) (UINT64_C(1) << (bit))

/*
 * All that the monitor knows of a kind of device; devices/registry.c lists them. Every operation is
 * mandatory, and a device with nothing to do names one from devices/virtio/plain.h.
 */
struct virtio_type {
	const char *name;
	uint16_t id; /* a VIRTIO_ID_ value */
	uint16_t queue_count;

	struct device_flag flags[DEVICE_MAX_FLAGS];
	/* The table for the device's own struct. `attach` follows a load, as in a clone. */
	const struct field *fields;

	/* Adds as many devices as the flags ask for, perhaps none, and opens their files. */
	int (*create)(struct virtio_bus *bus, const struct device_options *options, struct error *error);
	void (*list_needs)(struct virtio *device, struct host_needs *needs);

	/* The driver has added to a queue. This runs on a vCPU's thread. */
	void (*notify)(struct machine *machine, struct virtio *device, unsigned int queue);

	/* The driver has reset the device, whose queues are gone by now. */
	void (*reset)(struct machine *machine, struct virtio *device);

	/* In a source, with its vCPUs parked, just before it forks. A template has no need of it. */
	int (*quiesce)(struct machine *machine, struct virtio *device, struct error *error);

	/*
	 * In a child, just after fork(2). Lists the descriptors to keep, and forgets all others and their
	 * watches, which the caller closes. It runs before boot too, and again in each child of a template.
	 */
	void (*inherit)(struct virtio *device, struct fd_list *keep);

	/*
	 * At boot and in each clone, but not in a template or while a clone waits in a pool. The VM has its
	 * name. To keep this off the start path, a clone that is forked alone has its vCPUs running already,
	 * but none of their exits is served until it returns.
	 */
	int (*attach)(struct machine *machine, struct virtio *device, enum attach_reason reason,
	              struct error *error);

	/*
	 * The VM has ended in good order, and those who wait for it have not been told yet. Not for a
	 * template. It fails if writes were lost.
	 */
	int (*finish)(struct machine *machine, struct virtio *device, struct error *error);

	/*
	 * Remembers the device's own state, in place of the last. It runs in a resettable clone between
	 * `inherit` and `attach`, and later with the vCPUs parked. `inherit` forgets what it remembered.
	 */
	int (*checkpoint)(struct virtio *device, struct error *error);

	/*
	 * Goes back to that state, and resets the connections that it had, as in a clone. RAM, the vCPUs,
	 * `pci`, `state` and `config` are back by now. It is on a fuzzer's hot path. A failure ends the VM.
	 */
	int (*rewind)(struct machine *machine, struct virtio *device, struct error *error);

	/*
	 * These two are for a live VM's pool, whose processes were forked long before they become clones. The
	 * first follows `inherit`, and lets go of what has gone stale. The second follows `quiesce` in the
	 * source, and saves the state with its descriptors. In the clone it loads that, and leaves the device
	 * as a fork at that moment would have. If the save fails, the source makes a plain fork.
	 */
	void (*drop_state)(struct virtio *device);
	void (*hand_over)(struct virtio *device, struct archive *archive);

	/* Saves what the device is made of, and makes one like it from that. See monitor/saved/state.h. */
	void (*save_plan)(struct virtio *device, struct archive *archive);
	void (*load_plan)(struct virtio_bus *bus, const struct grants *grants, struct archive *archive);

	/* After all plans are loaded: fails if one of its flags has made no device. */
	void (*refuse_unused_grants)(const struct virtio_bus *bus, const struct grants *grants,
	                             struct archive *archive);
};

/* What the driver has set up. */
struct virtio_state {
	uint64_t features;
	uint32_t device_feature_select, driver_feature_select;
	uint16_t config_vector, queue_select;
	uint8_t status, generation, interrupt_status;
	struct virtqueue queues[VIRTIO_MAX_QUEUES];
};

struct virtio {
	const struct virtio_type *type;
	uint32_t place; /* on the bus */

	/* The device sets these before boot. */
	uint64_t features; /* its own; the transport adds VERSION_1, EVENT_IDX and INDIRECT_DESC */
	void *config;
	size_t config_size;
	size_t writable_start, writable_end; /* the part of `config` that the driver may change */

	struct pci_function pci;
	struct virtio_state state;
	struct virtio_checkpoint *checkpoint; /* of those two and `config`, in a resettable clone */
	struct worker worker;
};

struct virtio_bus {
	struct virtio *devices[VIRTIO_MAX_DEVICES];
	size_t count;
	/* Opens the folder that no guest may see, for a share to avoid. */
	int (*open_hidden_folder)(struct error *error);

	/* For the kernel's command line, unless --nodefaults is given. Any more would not fit there. */
	char params[4096];
};

/* Adds a device, and returns its zeroed struct of `size` bytes, which starts with the struct virtio. */
void *virtio_create(struct virtio_bus *bus, const struct virtio_type *type, size_t size, struct error *error);
void virtio_add_params(struct virtio_bus *bus, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returns the device of that type with the given number, counted from 0, or NULL. */
struct virtio *virtio_find(const struct virtio_bus *bus, const struct virtio_type *type, size_t number);

/* Whether a driver has finished setting the device up, and has not broken it since. */
bool virtio_is_driven(const struct virtio *device);
bool virtio_has_feature(const struct virtio *device, unsigned int bit);
void virtio_config_changed(struct machine *machine, struct virtio *device);

/* For a driver that breaks the rules. The device ignores its queues until it is reset. */
void virtio_break(struct machine *machine, struct virtio *device, const char *why);

/* Called after each turn of the event loop. Returns whether there was any, or a worker is busy. */
bool virtio_serve_backlog(struct machine *machine);

/* Calls `attach`, or for a reset puts back the checkpoint and calls `rewind`. */
int virtio_attach(struct machine *machine, struct virtio *device, enum attach_reason reason,
                  struct error *error);

/* Each calls that operation of every device. */
struct host_needs virtio_list_needs(const struct virtio_bus *bus);
int virtio_quiesce_all(struct machine *machine, struct error *error);
void virtio_inherit_all(const struct virtio_bus *bus, struct fd_list *keep);
void virtio_drop_all_state(const struct virtio_bus *bus);
void virtio_hand_over_all(const struct virtio_bus *bus, struct archive *archive);
int virtio_checkpoint_all(const struct virtio_bus *bus, struct error *error);
int virtio_finish_all(struct machine *machine, struct error *error);

/* The table for a struct virtio, which each device's own table starts with. */
extern const struct field virtio_fields[];
