/*
 * What a VM's devices use of the host. Each device adds its own, and the keeper and the confinement work from
 * this list, so neither has to know the devices. The pointers lead into the devices.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { DISKS_MAX = 8, DEVICES_MAX = 31 };

struct host_needs {
	struct store *disks[DISKS_MAX];
	size_t disk_count;

	struct folder_needs {
		int fd;
		bool read_only;
	} folders[DEVICES_MAX];
	size_t folder_count;

	/* By their place on the bus. Where there is no card, `spec` is NULL. */
	struct card_needs {
		struct card_spec *spec;
		bool bare_frames; /* its tap carries no virtio-net header */
	} cards[DEVICES_MAX];

	bool has_vsock;

	/* Whether writes outlast the VM. Only a family's first VM writes to disk images. */
	bool writes_folders, writes_images;
};
