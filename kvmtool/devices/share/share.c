#include "devices/share/share.h"

int share_create(struct virtio_bus *bus, const char *spec, struct error *error)
{
	(void)bus, (void)spec;
	return fail(error, "shared folders are not built");
}
