/*
 * Hands the device requests that Linux never sends. The linker puts this in the place of the virtqueue.
 *
 *   requests SPEC TYPE SECTOR BYTES [FLAGS]
 *
 * With FLAGS, the data is one range of BYTES at SECTOR; otherwise it is that many of 'w'. Prints the status.
 */
#include <assert.h>
#include <linux/virtio_blk.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devices/disk/disk.h"

static struct chain request;

void __wrap_virtqueue_serve(struct machine *machine, struct virtio *device, unsigned int queue,
                            uint32_t (*serve)(struct machine *, struct virtio *, struct chain *))
{
	(void)queue;
	serve(machine, device, &request);
}

/* The status shares a buffer with what is read, and the header with what is written. */
int main(int argc, char **argv)
{
	static struct virtio_bus bus;
	static uint8_t bytes[1 << 16];
	struct virtio_blk_outhdr header;
	struct error error;
	size_t size, read = 0;

	assert(argc >= 5 && disks_create(&bus, (const char *const *)argv + 1, 1, false, &error) == 0);
	header = (struct virtio_blk_outhdr){ strtoul(argv[2], NULL, 0), 0, strtoull(argv[3], NULL, 0) };
	size = strtoul(argv[4], NULL, 0);
	memset(bytes, 'w', sizeof(bytes));
	memcpy(bytes, &header, sizeof(header));
	if (argc > 5) {
		struct virtio_blk_discard_write_zeroes range = { header.sector, size / 512,
			                                         strtoul(argv[5], NULL, 0) };

		size = sizeof(range);
		memcpy(bytes + sizeof(header), &range, size);
	} else if (header.type == VIRTIO_BLK_T_IN) {
		read = size;
		size = 0;
	}
	size += sizeof(header);
	assert(size + read < sizeof(bytes));
	request.parts[0] = (struct iovec){ bytes, size };
	request.parts[1] = (struct iovec){ bytes + size, read + 1 };
	request.readable = (struct buffers){ request.parts, 1, size };
	request.writable = (struct buffers){ request.parts + 1, 1, read + 1 };
	bus.devices[0]->type->notify(NULL, bus.devices[0], 0);
	printf("%d\n", bytes[size + read]);
	return 0;
}
