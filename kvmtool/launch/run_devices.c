#include "devices/registry.h"
#include "launch/rootfs.h"
#include "launch/run_flags.h"

void run_devices_create(struct run_settings *settings)
{
	struct error error;
	const int has_root = rootfs_prepare(settings, &error);

	settings->devices.has_root = has_root > 0;
	if (has_root < 0 || devices_create(&settings->boot.virtio, &settings->devices, &error) < 0)
		die_of(&error);
}
