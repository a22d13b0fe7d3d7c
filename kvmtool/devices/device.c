#include "devices/device.h"

#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "monitor/monitor.h"

/* In the order of attachment: the IOAPIC is before all that can interrupt. */
static const struct device *const devices[] = {
	&ioapic_device,    &pci_device,     &uart_device,  &console_device,
	&fork_port_device, &vmgenid_device, &power_device, &cmos_device,
};

int attach_nothing(struct vm *vm, enum attach_reason reason, struct error *error)
{
	(void)vm, (void)reason, (void)error;
	return 0;
}

int devices_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		if (devices[i]->attach(vm, reason, error) < 0)
			return -1;
	return 0;
}

/* The console is the host's end of the UARTs, and its clients stay. */
int devices_rewind(struct vm *vm, const struct device_state *state, struct error *error)
{
	uint32_t generation = vm->devices.fork_port.generation;

	vm->devices = *state;
	vm->devices.fork_port.generation = generation;
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		if (devices[i] != &console_device && devices[i]->attach(vm, ATTACH_CLONE, error) < 0)
			return -1;
	return 0;
}

static const struct io_range *find_range(enum space space, uint64_t address)
{
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		for (const struct io_range *range = devices[i]->ranges; range && range->size; range++)
			if (range->space == space && address - range->base < range->size)
				return range;
	return NULL;
}

void devices_access(struct vm *vm, enum space space, uint64_t address, struct access *access)
{
	const struct io_range *range = find_range(space, address);
	uint64_t value = 0;

	if (range) {
		access->offset = address - range->base;
		access->unit = range->unit;
	} else {
		diag(vm->verbosity, DIAG_DEBUG, "%s: no device for a %s of %s %#" PRIx64, vm->member.name,
		     access->write ? "write" : "read", space == SPACE_PORT ? "port" : "address", address);
	}
	if (!access->write) {
		value = range ? range->read(vm, access) : UINT64_MAX;
		memcpy(access->data, &value, access->size);
	} else if (range && range->write) {
		memcpy(&value, access->data, access->size);
		range->write(vm, access, value);
	}
}
