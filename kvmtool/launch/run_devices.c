#include "cli/commands.h"
#include "devices/disk/disk.h"
#include "devices/net/net.h"
#include "devices/share/mount.h"
#include "devices/share/share.h"
#include "devices/virtio/balloon.h"
#include "devices/virtio/hvc.h"
#include "devices/virtio/rng.h"
#include "devices/vsock/vsock.h"
#include "launch/rootfs.h"
#include "launch/run_flags.h"

static int create_all(struct run_settings *settings, struct error *error)
{
	struct virtio_bus *bus = &settings->boot.virtio;
	int has_root = rootfs_prepare(settings, error);

	if (has_root < 0 ||
	    disks_create(bus, settings->disks.items, settings->disks.count, !has_root, error) < 0)
		return -1;
	for (unsigned int i = 0; i < settings->shares.count; i++)
		if (share_create(bus, settings->shares.items[i], error) < 0)
			return -1;
	if (mounts_create(bus, (struct specs){ settings->mounts.items, settings->mounts.count }, error) < 0 ||
	    networks_create(bus, settings->networks.items, settings->networks.count, !settings->no_dhcp,
	                    error) < 0 ||
	    (settings->vsock_cid && vsock_create(bus, settings->vsock_cid, error) < 0))
		return -1;
	if ((settings->balloon && balloon_create(bus, error) < 0) ||
	    (settings->virtio_console && hvc_create(bus, error) < 0))
		return -1;
	return settings->rng ? rng_create(bus, error) : 0;
}

void run_devices_create(struct run_settings *settings)
{
	struct error error;

	if (create_all(settings, &error) < 0)
		die_of(&error);
}
