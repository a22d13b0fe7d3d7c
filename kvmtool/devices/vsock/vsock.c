#include "devices/vsock/vsock.h"

int vsock_create(struct virtio_bus *bus, uint32_t cid, struct error *error)
{
	(void)bus, (void)cid, (void)error;
	return 0;
}
