#include "devices/virtio/plain.h"

void virtio_do_nothing(struct machine *machine, struct virtio *device)
{
	(void)machine, (void)device;
}

int virtio_quiesce_nothing(struct machine *machine, struct virtio *device, struct error *error)
{
	(void)machine, (void)device, (void)error;
	return 0;
}

void virtio_inherit_nothing(struct virtio *device, struct fd_list *keep)
{
	(void)device, (void)keep;
}

int virtio_attach_nothing(struct machine *machine, struct virtio *device, enum attach_reason reason,
                          struct error *error)
{
	(void)machine, (void)device, (void)reason, (void)error;
	return 0;
}

void virtio_need_nothing(struct virtio *device, struct host_needs *needs)
{
	(void)device, (void)needs;
}

void virtio_refuse_nothing(const struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	(void)bus, (void)grants, (void)archive;
}

void virtio_archive_nothing(struct virtio *device, struct archive *archive)
{
	(void)device, (void)archive;
}

void virtio_drop_nothing(struct virtio *device)
{
	(void)device;
}

void virtio_hand_over_fields(struct virtio *device, struct archive *archive)
{
	archive_fields(archive, device, device->type->fields);
}

void virtio_load_sole(struct virtio_bus *bus, const struct virtio_type *type,
                      int (*create)(struct virtio_bus *, struct error *), struct archive *archive)
{
	struct error error;

	if (archive_expect(archive, !virtio_find(bus, type, 0), "set of devices") && create(bus, &error) < 0)
		archive_fail(archive, "%s", error.text);
}
