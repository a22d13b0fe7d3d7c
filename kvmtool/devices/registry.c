#include "devices/registry.h"

#include "devices/disk/block.h"
#include "devices/net/card.h"
#include "devices/share/share.h"
#include "devices/virtio/balloon.h"
#include "devices/virtio/hvc.h"
#include "devices/virtio/rng.h"
#include "devices/vsock/vsock.h"

const struct virtio_type *const virtio_types[] = {
	&block_type, &share_type, &card_type, &vsock_type, &balloon_type, &hvc_type, &rng_type, NULL,
};

int devices_create(struct virtio_bus *bus, const struct device_options *options, struct error *error)
{
	for (const struct virtio_type *const *type = virtio_types; *type; type++)
		if ((*type)->create(bus, options, error) < 0)
			return -1;
	return 0;
}

static const struct virtio_type *find_type(uint16_t id)
{
	const struct virtio_type *const *type = virtio_types;

	while (*type && (*type)->id != id)
		type++;
	return *type;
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
	}
	for (const struct virtio_type *const *type = virtio_types; *type && !archive->failed; type++)
		(*type)->refuse_unused_grants(bus, grants, archive);
}
