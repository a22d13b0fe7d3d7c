#include "devices/net/net.h"

int networks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool configure,
                    struct error *error)
{
	(void)bus, (void)specs, (void)configure, (void)count, (void)error;
	return 0;
}
