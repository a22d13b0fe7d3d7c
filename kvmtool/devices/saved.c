#include "devices/saved.h"

#include <assert.h>

#include "base/util.h"
#include "devices/disk/block.h"
#include "devices/disk/plan.h"
#include "devices/net/card.h"
#include "devices/net/plan.h"
#include "devices/share/mount.h"
#include "devices/share/share.h"
#include "devices/virtio/balloon.h"
#include "devices/virtio/hvc.h"
#include "devices/virtio/rng.h"
#include "devices/virtio/transport.h"
#include "devices/vsock/vsock.h"

static const struct virtio_type *find_type(uint16_t id)
{
	static const struct virtio_type *const types[] = {
		&balloon_type, &block_type, &card_type, &hvc_type, &rng_type, &share_type, &vsock_type,
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (types[i]->id == id)
			return types[i];
	return NULL;
}

void devices_save_plan(const struct virtio_bus *bus, struct archive *archive)
{
	uint32_t count = bus->count;

	archive_field(archive, count);
	for (size_t i = 0; i < count; i++) {
		uint16_t id = bus->devices[i]->type->id;

		archive_field(archive, id);
		bus->devices[i]->type->save_plan(bus->devices[i], archive);
	}
}

static size_t count_devices(const struct virtio_bus *bus, const struct virtio_type *type)
{
	size_t count = 0;

	while (virtio_find(bus, type, count))
		count++;
	return count;
}

static void refuse_surplus(const struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	const size_t disks = disks_count_read_only(bus), shares = share_count_unmounted(bus);
	const char *network = card_grant(grants, count_devices(bus, &card_type));
	struct error error;

	if (grants->disks.count > disks)
		archive_fail(archive, "the saved VM has no read-only disk for -d %.200s; leave that out",
		             grants->disks.items[disks]);
	if (grants->shares.count > shares)
		archive_fail(archive, "the saved VM has no shared folder for --9p %.200s; leave that out",
		             grants->shares.items[shares]);
	if (mounts_check_granted(bus, grants->mounts, &error) < 0)
		archive_fail(archive, "%s", error.text);
	if (network)
		archive_fail(archive, "the saved VM has no card for --network %.200s; leave that out",
		             network);
}

void devices_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	uint32_t count = 0;

	archive_field(archive, count);
	archive_expect(archive, count <= VIRTIO_MAX_DEVICES, "number of devices");
	for (uint32_t i = 0; i < count && !archive->failed; i++) {
		const struct virtio_type *type;
		uint16_t id = 0;

		archive_field(archive, id);
		type = find_type(id);
		if (type)
			type->load_plan(bus, grants, archive);
		else
			archive_fail(
				archive,
				"the saved VM has a device of virtio type %u, which this lkvm lacks; use a later one",
				id);
		if (!archive->failed)
			transport_init(bus->devices[i], i + 1);
	}
	if (!archive->failed)
		refuse_surplus(bus, grants, archive);
}

static void archive_ioapic(struct ioapic_state *ioapic, struct archive *archive)
{
	archive_field(archive, ioapic->selected);
	archive_field(archive, ioapic->id);
	archive_field(archive, ioapic->pending);
	archive_field(archive, ioapic->redirection);
}

/* Of its input, attaching keeps only the byte that has been announced. */
static void archive_uart(struct uart_state *uart, struct archive *archive)
{
	archive_field(archive, uart->ier);
	archive_field(archive, uart->fcr);
	archive_field(archive, uart->lcr);
	archive_field(archive, uart->mcr);
	archive_field(archive, uart->scr);
	archive_field(archive, uart->dll);
	archive_field(archive, uart->dlm);
	archive_bool(archive, &uart->transmitter_interrupt);
	archive_bool(archive, &uart->interrupt_line);
	archive_field(archive, uart->last_reader_of_lsr);
	archive_field(archive, uart->announced_to);
	archive_field(archive, uart->input[0]);
}

/* A guest takes a negative generation for an error. */
static void archive_fork_port(struct fork_port_state *port, struct archive *archive)
{
	archive_field(archive, port->generation);
	archive_field(archive, port->timer_resets);
	archive_field(archive, port->timer_started);
	archive_expect(archive, port->generation < INT32_MAX, "generation");
	archive_expect(archive, port->timer_started >= 0, "date");
}

void devices_archive(struct device_state *state, const struct virtio_bus *bus, struct archive *archive)
{
	static_assert(IOAPIC_PINS == 24 && UART_COUNT == 4, "the saved format has these");
	archive_ioapic(&state->ioapic, archive);
	for (size_t unit = 0; unit < UART_COUNT; unit++)
		archive_uart(&state->uarts[unit], archive);
	archive_fork_port(&state->fork_port, archive);
	archive_bool(archive, &state->power.warm_reset_is_panic);
	archive_bool(archive, &state->power.triple_fault_is_reset);
	archive_field(archive, state->pci_address);
	archive_field(archive, state->cmos_index);
	for (size_t i = 0; i < bus->count && !archive->failed; i++) {
		transport_archive(bus->devices[i], archive);
		if (!archive->failed)
			bus->devices[i]->type->archive(bus->devices[i], archive);
	}
}
