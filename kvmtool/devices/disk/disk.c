#include "devices/disk/disk.h"

#include <stdlib.h>
#include <string.h>

#include "devices/disk/block.h"
#include "devices/disk/spec.h"

static int create(struct virtio_bus *bus, char *spec, bool as_root, struct error *error)
{
	struct disk_options options = { 0 };
	struct block *block;

	if (disk_spec_parse(spec, &options, error) < 0 || !(block = block_create(bus, error)) ||
	    store_open(&block->store, spec, options.mode, options.direct, error) < 0)
		return -1;
	block_describe(block, options.mode == STORE_READ_ONLY);
	if (as_root)
		virtio_add_params(bus, "root=/dev/vda %s", options.mode == STORE_READ_ONLY ? "ro" : "rw");
	return 0;
}

int disks_create(struct virtio_bus *bus, const char *const *specs, size_t count, bool as_root,
                 struct error *error)
{
	int result = 0;

	if (count > DISKS_MAX)
		return fail(error, "a VM can have %d disks; leave some out", DISKS_MAX);
	for (size_t i = 0; i < count && result == 0; i++) {
		char *spec = strdup(specs[i]);

		result = spec ? create(bus, spec, as_root && i == 0, error)
		              : fail_errno(error, "cannot make a disk");
		free(spec);
	}
	return result;
}
