/*
 * The devices that sit at fixed addresses; those on the PCI bus are in devices/virtio/virtio.h. Such a device
 * is nothing but its state, which is plain data. So a fork or a checkpoint has only to copy that.
 */
#pragma once

#include "base/fields.h"
#include "core/vcpu.h"

struct device;
struct machine;

enum attach_reason {
	ATTACH_BOOT,
	ATTACH_CLONE, /* after a fork or a restore */
	ATTACH_RESET, /* the state is that of a checkpoint again */
};

enum { DEVICE_MAX_WINDOWS = 5 };

/* A range of addresses at which a device answers. `offset` counts from its start. */
struct window {
	uint64_t size;
	uint64_t (*read)(struct device *device, uint64_t offset, const struct access *access);
	/* NULL if it is read-only */
	void (*write)(struct device *device, uint64_t offset, const struct access *access, uint64_t value);
};

struct device_type {
	size_t state_size;
	const struct field *fields; /* NULL if it has no state */
	/* KVM's state is loaded by now, so an interrupt raised here is not overwritten. */
	int (*attach)(struct device *device, enum attach_reason reason, struct error *error);
	struct window windows[DEVICE_MAX_WINDOWS];
};

/* Where a platform puts a device. */
struct placement {
	const struct device_type *type;
	struct {
		enum space space;
		uint64_t start;
	} windows[DEVICE_MAX_WINDOWS];
	unsigned int pin;  /* its interrupt, if it has one */
	unsigned int unit; /* its number among those of its type */
};

struct device {
	struct machine *machine;
	const struct placement *placement;
	void *state;
};

/* The devices that any platform can have. */
extern const struct device_type fork_port_type, pci_windows_type, uart_type, vmgenid_type;

int device_attach_nothing(struct device *device, enum attach_reason reason, struct error *error);
/* Raises an edge on the device's pin. */
void device_interrupt(const struct device *device);
