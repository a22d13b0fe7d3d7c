#include "devices/disk/disk.h"

int disks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool as_root,
                 struct error *error)
{
	(void)bus, (void)specs, (void)as_root;
	return count ? fail(error, "disks are not built") : 0;
}

int disk_serve_request(struct vm *vm, struct connection *connection, json_t *request, struct error *error)
{
	(void)vm, (void)connection, (void)request;
	return fail(error, "disks are not built");
}
