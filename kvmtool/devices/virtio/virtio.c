#include "devices/virtio/virtio.h"

#include <assert.h>
#include <linux/virtio_config.h>
#include <linux/virtio_pci.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/machine.h"
#include "devices/virtio/transport.h"

static_assert((int)VIRTIO_MAX_DEVICES < (int)PCI_SLOTS, "each has a slot, after the host bridge's");

struct virtio_checkpoint {
	struct pci_function pci;
	struct virtio_state state;
	uint8_t config[];
};

void *virtio_create(struct virtio_bus *bus, const struct virtio_type *type, size_t size, struct error *error)
{
	struct virtio *device;

	if (bus->count == VIRTIO_MAX_DEVICES) {
		error_set(error, "a VM can have %d virtio devices; leave some out", VIRTIO_MAX_DEVICES);
		return NULL;
	}
	device = calloc(1, size);
	if (!device) {
		error_set_errno(error, "cannot make the %s device", type->name);
		return NULL;
	}
	device->type = type;
	device->place = bus->count;
	return bus->devices[bus->count++] = device;
}

void virtio_add_params(struct virtio_bus *bus, const char *format, ...)
{
	size_t used = strlen(bus->params);
	va_list arguments;

	if (used + 1 < sizeof(bus->params))
		bus->params[used++] = ' ';
	va_start(arguments, format);
	vsnprintf(bus->params + used, sizeof(bus->params) - used, format, arguments);
	va_end(arguments);
}

struct virtio *virtio_find(const struct virtio_bus *bus, const struct virtio_type *type, size_t number)
{
	for (size_t i = 0; i < bus->count; i++)
		if (bus->devices[i]->type == type && number-- == 0)
			return bus->devices[i];
	return NULL;
}

bool virtio_is_driven(const struct virtio *device)
{
	const uint8_t ready = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;

	return (device->state.status & (ready | VIRTIO_CONFIG_S_NEEDS_RESET | VIRTIO_CONFIG_S_FAILED)) ==
	       ready;
}

bool virtio_has_feature(const struct virtio *device, unsigned int bit)
{
	return device->state.features & FEATURE(bit);
}

void virtio_config_changed(struct machine *machine, struct virtio *device)
{
	device->state.generation++;
	device->state.interrupt_status |= VIRTIO_PCI_ISR_CONFIG;
	pci_interrupt(machine, &device->pci, device->state.config_vector);
}

void virtio_break(struct machine *machine, struct virtio *device, const char *why)
{
	if (device->state.status & VIRTIO_CONFIG_S_NEEDS_RESET)
		return;
	machine_notice(machine, "The guest broke its %s device: %s", device->type->name, why);
	device->state.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	virtio_config_changed(machine, device);
}

bool virtio_serve_backlog(struct machine *machine)
{
	bool found = false;

	for (size_t i = 0; i < machine->virtio.count; i++) {
		struct virtio *device = machine->virtio.devices[i];

		found |= device->worker.job != NULL;
		for (unsigned int queue = 0; queue < device->type->queue_count && !device->worker.job;
		     queue++) {
			if (!device->state.queues[queue].backlog)
				continue;
			device->state.queues[queue].backlog = false;
			transport_notify(machine, device, queue);
			found = true;
		}
	}
	return found;
}

int virtio_quiesce_all(struct machine *machine, struct error *error)
{
	for (size_t i = 0; i < machine->virtio.count; i++)
		if (machine->virtio.devices[i]->type->quiesce(machine, machine->virtio.devices[i], error) < 0)
			return -1;
	return 0;
}

void virtio_inherit_all(const struct virtio_bus *bus, struct fd_list *keep)
{
	for (size_t i = 0; i < bus->count; i++) {
		bus->devices[i]->worker = (struct worker){ 0 };
		bus->devices[i]->type->inherit(bus->devices[i], keep);
	}
}

void virtio_drop_all_state(const struct virtio_bus *bus)
{
	for (size_t i = 0; i < bus->count; i++)
		bus->devices[i]->type->drop_state(bus->devices[i]);
}

void virtio_hand_over_all(const struct virtio_bus *bus, struct archive *archive)
{
	for (size_t i = 0; i < bus->count; i++)
		bus->devices[i]->type->hand_over(bus->devices[i], archive);
}

int virtio_attach(struct machine *machine, struct virtio *device, enum attach_reason reason,
                  struct error *error)
{
	if (reason != ATTACH_RESET)
		return device->type->attach(machine, device, reason, error);
	worker_drop_result(&device->worker);
	device->pci = device->checkpoint->pci;
	device->state = device->checkpoint->state;
	if (device->config)
		memcpy(device->config, device->checkpoint->config, device->config_size);
	return device->type->rewind(machine, device, error);
}

struct host_needs virtio_list_needs(const struct virtio_bus *bus)
{
	struct host_needs needs = { 0 };

	for (size_t i = 0; i < bus->count; i++)
		bus->devices[i]->type->list_needs(bus->devices[i], &needs);
	return needs;
}

int virtio_checkpoint_all(const struct virtio_bus *bus, struct error *error)
{
	for (size_t i = 0; i < bus->count; i++) {
		struct virtio *device = bus->devices[i];

		if (!device->checkpoint &&
		    !(device->checkpoint = malloc(sizeof(*device->checkpoint) + device->config_size)))
			return fail_errno(error, "cannot make the checkpoint");
		device->checkpoint->pci = device->pci;
		device->checkpoint->state = device->state;
		if (device->config)
			memcpy(device->checkpoint->config, device->config, device->config_size);
		if (device->type->checkpoint(device, error) < 0)
			return -1;
	}
	return 0;
}

int virtio_finish_all(struct machine *machine, struct error *error)
{
	int result = 0;

	for (size_t i = 0; i < machine->virtio.count; i++)
		result |=
			machine->virtio.devices[i]->type->finish(machine, machine->virtio.devices[i], error);
	return result;
}
