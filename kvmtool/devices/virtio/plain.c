#include "devices/virtio/plain.h"

void virtio_archive_nothing(struct virtio *device, struct archive *archive)
{
	(void)device, (void)archive;
}

void virtio_load_sole(struct virtio_bus *bus, const struct virtio_type *type,
                      int (*create)(struct virtio_bus *, struct error *), struct archive *archive)
{
	struct error error;

	if (archive_expect(archive, !virtio_find(bus, type, 0), "set of devices") && create(bus, &error) < 0)
		archive_fail(archive, "%s", error.text);
}
