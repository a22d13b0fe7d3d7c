/*
 * A device keeps what the guest can observe in struct device_state, as plain data, and builds whatever else
 * it needs in `attach`. Boot, a fork, a reset and a restore all go through `attach`; devices/saved.c has the
 * saved fields. All device work is done under the VM's lock and none is left in flight, so holding the lock
 * is enough to fork.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "devices/fork_port.h"
#include "devices/uart.h"
#include "platform/pc/ioapic.h"
#include "platform/pc/power.h"

struct vm;
struct vcpu;

enum attach_reason { ATTACH_BOOT, ATTACH_CLONE };
enum space { SPACE_PORT = 1, SPACE_MEMORY };

struct device_state {
	struct ioapic_state ioapic;
	struct uart_state uarts[UART_COUNT];
	struct fork_port_state fork_port;
	struct power_state power;
	uint32_t pci_address;
	uint8_t cmos_index;
};

struct access {
	struct vcpu *vcpu;
	uint8_t *data;
	unsigned int size; /* at most 8 */
	bool write;

	/* From the range that was hit */
	uint64_t offset;
	unsigned int unit;
};

struct io_range {
	enum space space;
	uint64_t base, size;
	uint64_t (*read)(struct vm *vm, const struct access *access);
	void (*write)(struct vm *vm, const struct access *access, uint64_t value); /* NULL if read-only */
	unsigned int unit;
};

struct device {
	/* KVM's state is loaded by now, so an interrupt raised here is not overwritten. */
	int (*attach)(struct vm *vm, enum attach_reason reason, struct error *error);
	const struct io_range *ranges; /* ends with an empty one */
};

extern const struct device cmos_device, console_device, fork_port_device, ioapic_device, pci_device,
	power_device, uart_device, vmgenid_device;

/* For a device that is nothing but its state. */
int attach_nothing(struct vm *vm, enum attach_reason reason, struct error *error);

int devices_attach(struct vm *vm, enum attach_reason reason, struct error *error);

/* Puts back an earlier state, as a new generation. */
int devices_rewind(struct vm *vm, const struct device_state *state, struct error *error);

/* Where no device answers, a write is dropped and a read gives all ones. */
void devices_access(struct vm *vm, enum space space, uint64_t address, struct access *access);
