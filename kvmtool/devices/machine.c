#include "devices/machine.h"

#include <assert.h>
#include <stdalign.h>
#include <stdarg.h>
#include <string.h>

#include "base/util.h"
#include "devices/virtio/transport.h"

int device_attach_nothing(struct device *device, enum attach_reason reason, struct error *error)
{
	(void)device, (void)reason, (void)error;
	return 0;
}

void device_interrupt(const struct device *device)
{
	device->machine->board->interrupt(device->machine, device->placement->pin);
}

void machine_init(struct machine *machine)
{
	size_t used = 0;

	for (const struct placement *placement = machine->board->placements; placement->type; placement++) {
		assert(machine->device_count < BOARD_MAX_DEVICES &&
		       used + placement->type->state_size <= BOARD_STATE_BYTES);
		machine->devices[machine->device_count++] =
			(struct device){ machine, placement, machine->state.bytes + used };
		used += roundup(placement->type->state_size, alignof(max_align_t));
	}
	for (size_t i = 0; i < machine->virtio.count; i++)
		transport_init(machine, machine->virtio.devices[i]);
}

struct device *machine_find(struct machine *machine, const struct device_type *type, unsigned int unit)
{
	for (struct device *device = machine->devices; device < machine->devices + machine->device_count;
	     device++)
		if (device->placement->type == type && device->placement->unit == unit)
			return device;
	return NULL;
}

int machine_attach_board(struct machine *machine, enum attach_reason reason, struct error *error)
{
	for (size_t i = 0; i < machine->device_count; i++)
		if (machine->devices[i].placement->type->attach(&machine->devices[i], reason, error) < 0)
			return -1;
	return 0;
}

int machine_attach_bus(struct machine *machine, enum attach_reason reason, struct error *error)
{
	for (size_t i = 0; i < machine->virtio.count; i++)
		if (virtio_attach(machine, machine->virtio.devices[i], reason, error) < 0)
			return -1;
	virtio_serve_backlog(machine);
	return 0;
}

void machine_inherit(struct machine *machine, struct fd_list *keep)
{
	machine->network = (struct network_status){ 0 };
	virtio_inherit_all(&machine->virtio, keep);
}

void machine_archive(struct machine *machine, struct archive *archive)
{
	for (const struct device *device = machine->devices;
	     device < machine->devices + machine->device_count; device++)
		if (device->placement->type->fields)
			archive_fields(archive, device->state, device->placement->type->fields);
	for (size_t i = 0; i < machine->virtio.count; i++)
		archive_fields(archive, machine->virtio.devices[i], machine->virtio.devices[i]->type->fields);
}

static bool access_device(struct device *device, const struct access *access)
{
	const struct placement *placement = device->placement;
	uint64_t value = 0;

	for (size_t i = 0; i < DEVICE_MAX_WINDOWS && placement->type->windows[i].size; i++) {
		const struct window *window = &placement->type->windows[i];
		const uint64_t offset = access->address - placement->windows[i].start;

		if (placement->windows[i].space != access->space || offset >= window->size)
			continue;
		if (!access->write) {
			value = window->read(device, offset, access);
			memcpy(access->data, &value, access->size);
		} else if (window->write) {
			memcpy(&value, access->data, access->size);
			window->write(device, offset, access, value);
		}
		return true;
	}
	return false;
}

bool machine_access(struct machine *machine, const struct access *access)
{
	for (size_t i = 0; i < machine->device_count; i++)
		if (access_device(&machine->devices[i], access))
			return true;
	if (!access->write)
		memset(access->data, UINT8_MAX, access->size);
	return false;
}

void machine_notice(struct machine *machine, const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	machine->host->notice(machine, text);
}
