#include "devices/lasting.h"

#include "devices/disk/block.h"
#include "devices/share/session.h"
#include "devices/share/share.h"

bool devices_keep_writes(const struct virtio_bus *bus, bool with_disks)
{
	const struct session *share;
	const struct block *disk;

	for (size_t i = 0; (share = share_session(bus, i)); i++)
		if (!share->read_only)
			return true;
	for (size_t i = 0; with_disks && (disk = block_find(bus, i)); i++)
		if (disk->store.image.writer.fd >= 0)
			return true;
	return false;
}
